"""Runs batches, operations and other long work off the event loop."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import IO, TypeVar, cast

from anyio import CapacityLimiter, to_thread

from overflight.errors import UnavailableError
from overflight.services import limits
from overflight.services.job_worker import read_message, run_with_memory_limit, write_message

T = TypeVar("T")
_EXIT_TIMEOUT_S = 10


def needs_process(size_bytes: int | None) -> bool:
    """Whether a job with this much input would hold the GIL too long. None means unbounded."""
    return size_bytes is None or size_bytes > limits.MAX_THREAD_JOB_BYTES


class JobExecutor:
    """Runs a small job in a thread, and any other in a job process with a memory limit."""

    def __init__(self) -> None:
        self._thread_limiter = CapacityLimiter(1)  # more threads would only contend for the GIL
        self._process_limiter = CapacityLimiter(limits.JOB_PROCESS_COUNT)
        self._pool = JobProcessPool()

    async def run_job(self, job: Callable[[], T], size_bytes: int | None = None) -> T:
        """Return the result of the picklable `job`. For `size_bytes`, see `needs_process`."""
        limiter = self._thread_limiter
        if needs_process(size_bytes):
            limiter = self._process_limiter
            limited_job = partial(run_with_memory_limit, job, limits.MAX_JOB_RSS_BYTES)
            job = partial(self._pool.run_job, limited_job)
        if limiter.statistics().tasks_waiting >= limits.MAX_QUEUED_JOBS:
            raise UnavailableError("job_queue_full", "too many jobs are waiting")
        return await to_thread.run_sync(job, limiter=limiter)

    def should_offload(self) -> bool:
        """Whether small jobs are queued while a job process, and so another core, is idle."""
        has_backlog = self._thread_limiter.statistics().tasks_waiting >= limits.MAX_THREAD_BACKLOG
        return has_backlog and self._process_limiter.available_tokens > 0

    async def close(self) -> None:
        await to_thread.run_sync(self._pool.close)


class JobProcessPool:
    """Starts a process whenever none is idle, so the caller limits the concurrency."""

    def __init__(self) -> None:
        self._processes: set[_JobProcess] = set()
        self._idle_processes: list[_JobProcess] = []

    def run_job(self, job: Callable[[], T]) -> T:
        """Block until the picklable `job` has run in a job process. Thread-safe."""
        request = pickle.dumps(job, pickle.HIGHEST_PROTOCOL)
        process = self._acquire_process()
        try:
            response = process.exchange_messages(request)
        except (OSError, EOFError) as error:
            self._discard_process(process)
            template = "the job's process ended, perhaps for lack of memory"
            raise UnavailableError("job_process_ended", template) from error
        self._idle_processes.append(process)
        result, exception = pickle.loads(response)
        if exception is not None:
            raise exception
        return result

    def close(self) -> None:
        """Stop and join every process, so that none holds a database connection."""
        for process in list(self._processes):
            self._discard_process(process)

    def _acquire_process(self) -> "_JobProcess":
        with suppress(IndexError):
            while not (process := self._idle_processes.pop()).is_running():
                self._discard_process(process)
            return process
        self._processes.add(process := _JobProcess())
        return process

    def _discard_process(self, process: "_JobProcess") -> None:
        self._processes.discard(process)
        process.close()


class _JobProcess:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "overflight.services.job_worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # the server's log holds JSON lines only
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )
        self._requests = cast("IO[bytes]", self._process.stdin)
        self._responses = cast("IO[bytes]", self._process.stdout)

    def is_running(self) -> bool:
        return self._process.poll() is None

    def exchange_messages(self, request: bytes) -> bytes:
        write_message(self._requests, request)
        return read_message(self._responses)

    def close(self) -> None:
        with suppress(OSError):  # the pipe is broken if the process has died
            self._requests.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_TIMEOUT_S)
        self._process.kill()
        self._process.wait()
        self._responses.close()
