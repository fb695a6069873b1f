"""The main module of a job process: its message loop and its memory limit."""

import gc
import os
import pickle
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from queue import SimpleQueue
from threading import Event, Thread
from typing import IO, TypeVar

import psutil

from overflight.schema.validation import TooLargeError
from overflight.services.limits import MEGABYTE

T = TypeVar("T")
_LENGTH_BYTES = 8
_MEMORY_POLL_INTERVAL_S = 0.05
_IS_POSIX = os.name == "posix"


def write_message(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(len(message).to_bytes(_LENGTH_BYTES))
    pipe.write(message)
    pipe.flush()


def read_message(pipe: IO[bytes]) -> bytes:
    """Raise EOFError if `pipe` is closed before a complete message has arrived."""
    return _read_exactly(pipe, int.from_bytes(_read_exactly(pipe, _LENGTH_BYTES)))


def serve_jobs() -> None:
    """Run the pickled jobs from standard input until it closes, as it does if the parent dies."""
    _ignore_stop_signals()
    request_pipe, response_pipe = _detach_stream(sys.stdin, "rb"), _detach_stream(sys.stdout, "wb")
    requests, is_busy = SimpleQueue[bytes](), Event()

    def receive_requests() -> None:
        try:
            while True:
                request = read_message(request_pipe)
                is_busy.set()
                requests.put(request)
                del request
        except EOFError:
            if is_busy.is_set():
                os._exit(1)  # no process is left to read the result
            requests.put(b"")

    Thread(target=receive_requests, daemon=True).start()
    while request := requests.get():
        response = _run_job(request)
        is_busy.clear()
        write_message(response_pipe, response)
        del request, response  # an idle process must not hold a job's data


def run_with_memory_limit(job: Callable[[], T], max_rss_bytes: int) -> T:
    """Run `job` in this job process. Raise TooLargeError if its RSS exceeds `max_rss_bytes`."""
    _configure_process()
    try:
        with _limit_memory(max_rss_bytes) if _IS_POSIX else nullcontext():
            return job()
    except MemoryError:
        pass  # raised below, once the traceback has released the job's data
    except Exception as error:
        error.add_note(traceback.format_exc())  # for the log: a pickle has no traceback
        raise
    raise TooLargeError(
        "job_memory_exceeded",
        "a job may take {max_megabytes} MB of memory: split the input, or use the command line",
        max_megabytes=max_rss_bytes // MEGABYTE,
    )


def configure_gc() -> None:
    """Tune the garbage collector and glibc's allocator. Call it after the libraries are loaded."""
    gc.freeze()  # otherwise every full collection traverses the libraries, and stalls requests
    gc.set_threshold(20_000)  # a micro-batch allocates thousands of objects, and no cycles
    # For child processes. With small pages, page faults take a sixth of a large job's time.
    os.environ.setdefault("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")


@cache
def _configure_process() -> None:
    if _IS_POSIX:
        os.nice(5)  # single predictions have priority
    configure_gc()


@contextmanager
def _limit_memory(max_rss_bytes: int) -> Iterator[None]:
    """Polls the RSS. An rlimit would count the address space that libraries reserve per core."""
    process = psutil.Process()

    def check_memory(*_: object) -> None:
        if process.memory_info().rss > max_rss_bytes:
            raise MemoryError
        signal.setitimer(signal.ITIMER_REAL, _MEMORY_POLL_INTERVAL_S)

    signal.signal(signal.SIGALRM, check_memory)
    signal.setitimer(signal.ITIMER_REAL, _MEMORY_POLL_INTERVAL_S)
    try:
        yield
    finally:
        signal.signal(signal.SIGALRM, signal.SIG_IGN)


def _run_job(request: bytes) -> bytes:
    """Return the pickled pair of the job's result and its exception."""
    try:
        job = pickle.loads(request)
        _ignore_stop_signals()  # importing Polars installs a SIGINT handler
        return pickle.dumps((job(), None), pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        return pickle.dumps((None, error))
    except BaseException:  # a Polars panic, which cannot be pickled
        return pickle.dumps((None, RuntimeError(traceback.format_exc())))


def _ignore_stop_signals() -> None:
    """Ctrl-C and systemd signal every process, but the server finishes the jobs in flight."""
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)


def _read_exactly(pipe: IO[bytes], byte_count: int) -> bytes:
    if len(content := pipe.read(byte_count)) < byte_count:
        raise EOFError(f"the pipe closed after {len(content)} of {byte_count} bytes")
    return content


def _detach_stream(stream: IO[str], mode: str) -> IO[bytes]:
    """Take over the pipe behind `stream`, so that a library's prints cannot corrupt a message."""
    pipe = os.fdopen(os.dup(stream.fileno()), mode)
    null_descriptor = os.open(os.devnull, os.O_RDWR)
    os.dup2(null_descriptor, stream.fileno())
    os.close(null_descriptor)
    return pipe


if __name__ == "__main__":
    serve_jobs()
