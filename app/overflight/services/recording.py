"""Records every response in the history before it is sent, once per idempotency key."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from secrets import token_hex
from tempfile import gettempdir
from typing import NamedTuple, TypeVar, cast

from overflight.errors import UnavailableError
from overflight.schema.validation import InputError
from overflight.services import limits
from overflight.services.job_executor import JobExecutor, needs_process
from overflight.services.jobs import JobRequest, JobResult
from overflight.services.micro_batcher import MicroBatcher
from overflight.storage.history import HistoryRecord, HistoryRepository, IdempotencyRecord
from overflight.storage.payloads import decode_payload

T = TypeVar("T")
JobFunction = Callable[[JobRequest], JobResult]
COMMIT_TIMEOUT_S = 30
CHECK_TIMEOUT_S = 5


class RequestOrigin(NamedTuple):
    """Who sent a request, and what identifies its retries."""

    caller: str | None
    request_id: str
    idempotency_key: str | None = None
    request_digest: str | None = None  # given with `idempotency_key`

    def check_digest(self, original_digest: str) -> None:
        """Raise InputError unless this request equals the first one with its key."""
        if original_digest != self.request_digest:
            template = "the idempotency key was already used, for a different request"
            raise InputError("idempotency_key_reused", template)

    def build_record(
        self,
        record_id: str,
        task: str,
        version: str | None,
        kind: str,
        row_count: int,
        payloads: tuple[bytes, bytes],
    ) -> HistoryRecord:
        """`payloads` are the request and the response, from `encode_payload`."""
        return HistoryRecord(record_id, task, version, kind, row_count, *self, *payloads)


class HistoryWriter:
    """A process's only writer of history. Concurrent callers share one commit (group commit).

    `count_rows(task, version, row_count)` is called for the rows that were stored.
    """

    def __init__(
        self,
        history: HistoryRepository,
        executor: JobExecutor,
        count_rows: Callable[[str, str | None, int], None],
    ) -> None:
        self._history = history
        self._executor = executor
        self._count_rows = count_rows
        self._thread = ThreadPoolExecutor(1, "history-writer")
        self._batcher = MicroBatcher(self._commit_groups)
        self._has_failed = False

    async def write_records(self, records: Sequence[HistoryRecord]) -> dict[str, IdempotencyRecord]:
        """Commit `records`, except those whose idempotency key is already taken.

        Returns the original of each record that was not stored, by that record's id.
        """
        originals_by_key = await self._batcher.submit(None, records)
        originals, row_counts = {}, Counter[tuple[str, str | None]]()
        for record in records:
            if record.retry_key and originals_by_key[record.retry_key].id != record.id:
                originals[record.id] = originals_by_key[record.retry_key]
            else:
                row_counts[record.task, record.version] += record.row_count
        for (task, version), row_count in row_counts.items():
            self._count_rows(task, version, row_count)
        return originals

    async def load_response(self, origin: RequestOrigin, original: IdempotencyRecord) -> bytes:
        """Return the stored response of the single prediction that `origin` retries."""
        origin.check_digest(original.digest)
        record = await asyncio.to_thread(self._history.load_record, original.id)
        return cast("bytes", decode_payload(record.answer))

    async def run_recorded_job(
        self,
        function: JobFunction,
        request: JobRequest,
        origin: RequestOrigin,
        resources: ExitStack,
        size_bytes: int | None = None,
    ) -> JobResult:
        """Run `function(request)` in the executor and record its result.

        A retry is computed again with the original's id and model, and is not recorded. A large
        result is a temporary file, which closing `resources` deletes.
        """
        if self._executor.should_offload():
            size_bytes = None
        if needs_process(size_bytes):
            path = Path(gettempdir(), f"overflight-{token_hex()}")
            resources.callback(path.unlink, missing_ok=True)
            function = partial(_spool_result, function, path)
        original = None
        if key := origin.idempotency_key:
            original = await asyncio.to_thread(self._history.find_idempotency_record, key)
        if original is None:
            result = await self._executor.run_job(partial(function, request), size_bytes)
            payloads = result.request_payload, result.response_payload
            record = origin.build_record(
                result.record_id,
                request.task,
                result.version,
                request.kind,
                result.row_count,
                payloads,
            )
            if (original := (await self.write_records([record])).get(record.id)) is None:
                return result
        origin.check_digest(original.digest)
        options = {**request.options, "version": original.version}
        request = replace(request, record_id=original.id, options=options)
        return await self._executor.run_job(partial(function, request), size_bytes)

    async def check_health(self) -> None:
        """Raise UnavailableError unless a response could be recorded now."""
        # A full disk can still be read, so after a failure only a write shows recovery.
        check = asyncio.to_thread(self._history.check_connection, self._has_failed)
        await _await_with_timeout(check, CHECK_TIMEOUT_S)
        self._has_failed = False

    def close(self) -> None:
        self._thread.shutdown()

    async def _commit_groups(
        self, _: None, groups: list[Sequence[HistoryRecord]]
    ) -> list[dict[str, IdempotencyRecord]]:
        loop, records = asyncio.get_running_loop(), list(chain.from_iterable(groups))
        try:
            commit = loop.run_in_executor(self._thread, self._history.append, records)
            originals_by_key = await _await_with_timeout(commit, COMMIT_TIMEOUT_S)
        except Exception:
            self._has_failed = True
            raise
        self._has_failed = False
        return [originals_by_key] * len(groups)


def _spool_result(function: JobFunction, path: Path, request: JobRequest) -> JobResult:
    """Through the pipe, a large result would block the event loop and occupy its memory."""
    result = function(request)
    if isinstance(result.content, bytes) and len(result.content) > limits.MAX_UNSPOOLED_BYTES:
        path.touch(0o600)
        path.write_bytes(result.content)
        return replace(result, content=path)
    return result


async def _await_with_timeout(awaitable: Awaitable[T], timeout_s: float) -> T:
    try:
        async with asyncio.timeout(timeout_s):
            return await awaitable
    except TimeoutError:
        template = "the database has not responded in {timeout_s} s"
        raise UnavailableError("database_timeout", template, timeout_s=timeout_s) from None
