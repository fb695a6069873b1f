"""The history: one record for each request and its response."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache, partial
from itertools import chain
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from overflight.errors import NotFoundError
from overflight.storage.database import Database
from overflight.storage.payloads import get_uncompressed_size
from overflight.storage.record_ids import ID_PATTERN, compute_id_bound
from overflight.storage.tables import probe, record_chunks, records

MAX_LISTED_BYTES = 16 << 10  # uncompressed; a listing omits the payloads of a larger record
MAX_INLINE_BYTES = 1 << 18  # as stored; a larger batch is read in chunks
_MAX_PAGE_BYTES = 4 << 20  # a forecast's row may hold a day of readings
_BLOCK_BYTES = 8 << 20
_ROWS_PER_INSERT = 256
_ROWS_PER_DELETE = 2000
_ID_UPPER_BOUND = "g"
_STORED_BYTES = sa.func.length(records.c.request) + sa.func.length(records.c.answer)


class HistoryRecord(NamedTuple):
    """A row of the `records` table, whose column names these are."""

    id: str
    task: str
    version: str | None  # None for an operation that used no model
    kind: str  # "predict", "batch" or an operation's command
    row_count: int
    caller: str | None  # the API key's name
    request_id: str
    retry_key: str | None  # the idempotency key, which is unique
    digest: str | None  # of a request with an idempotency key, to recognise its retries
    request: bytes  # from `encode_payload`; empty if the record was loaded without its payloads
    answer: bytes  # the response, likewise

    @property
    def addressable_rows(self) -> int:
        """A single prediction is row 0. An operation has no rows."""
        return self.row_count if self.kind in ("predict", "batch") else 0

    @property
    def uncompressed_bytes(self) -> int:
        return get_uncompressed_size(self.request) + get_uncompressed_size(self.answer)

    def drop_payloads(self) -> "HistoryRecord":
        return self._replace(request=b"", answer=b"")


class IdempotencyRecord(NamedTuple):
    """The record that was stored under an idempotency key."""

    id: str
    version: str | None
    digest: str


@dataclass(frozen=True)
class HistoryFilter:
    task: str | None = None
    version: str | None = None
    since: datetime | None = None  # inclusive
    until: datetime | None = None  # exclusive

    def build_query(
        self, columns: Iterable[Any], limit: int, cursor: str | None, is_descending: bool = False
    ) -> sa.Select[*tuple[Any, ...]]:
        """Select the matching records past the id `cursor`. `columns` must include id and task.

        This reads `limit` entries of one index, and filters them afterwards. Given plain filters,
        Postgres scans the whole table for a task or a version that is no longer in use.
        """
        low = compute_id_bound(self.since) if self.since else ""
        high = compute_id_bound(self.until) if self.until else _ID_UPPER_BOUND
        if cursor:
            low, high = (low, min(high, cursor)) if is_descending else (max(low, cursor), high)
        prefix = {"version": self.version} if self.version else {"task": self.task}
        prefix = {name: value for name, value in prefix.items() if value}
        key_columns = [records.c[name] for name in (*prefix, "id")]
        key, direction = sa.tuple_(*key_columns), sa.desc if is_descending else sa.asc
        start, stop = ("", high) if is_descending else (low, _ID_UPPER_BOUND)
        scan = (
            sa.select(*columns)
            .where(key > (*prefix.values(), start), key < (*prefix.values(), stop))
            .order_by(*map(direction, key_columns))
            .limit(limit)
            .subquery()
        )
        query = sa.select(scan).where(scan.c.id > low, scan.c.id < high)
        query = query.order_by(direction(scan.c.id))
        # A version belongs to one task, so this keeps either the whole scan or none of it.
        return query.where(scan.c.task == self.task) if self.task else query


class HistoryRepository:
    def __init__(self, database: Database) -> None:
        self.database = database

    def append(self, new_records: Sequence[HistoryRecord]) -> dict[str, IdempotencyRecord]:
        """Commit `new_records` in one transaction, except those whose idempotency key is in use.

        Returns the stored record of each of their idempotency keys.
        """
        keys = [record.retry_key for record in new_records if record.retry_key]
        if keys:  # replicas that lock the keys in one order cannot deadlock
            new_records = sorted(new_records, key=lambda record: record.retry_key or "")
        with self.database.transaction() as connection:
            for start in range(0, len(new_records), _ROWS_PER_INSERT):
                group = new_records[start : start + _ROWS_PER_INSERT]
                insert = _build_insert(len(group), "?" if self.database.is_sqlite else "%s")
                connection.exec_driver_sql(insert, tuple(chain.from_iterable(group)))
            return _find_idempotency_records(connection, keys) if keys else {}

    def find_idempotency_record(self, key: str) -> IdempotencyRecord | None:
        with self.database.transaction() as connection:
            return _find_idempotency_records(connection, [key]).get(key)

    def load_record(self, record_id: str, max_bytes: int | None = None) -> HistoryRecord:
        """As `find_records` for one id. Raise NotFoundError if it does not exist."""
        for record in self.find_records([record_id], max_bytes):
            return record
        raise _build_not_found_error(record_id)

    def find_records(self, ids: Iterable[str], max_bytes: int | None = None) -> list[HistoryRecord]:
        """Return the existing records of `ids`, oldest first, without payloads over `max_bytes`."""
        columns = records.c if max_bytes is None else _select_columns(max_bytes >= _STORED_BYTES)
        query = sa.select(*columns).where(records.c.id.in_(list(filter(ID_PATTERN.fullmatch, ids))))
        with self.database.transaction() as connection:
            return [HistoryRecord(*row) for row in connection.execute(query.order_by(records.c.id))]

    def list_newest(
        self, filters: HistoryFilter, limit: int, before: str | None = None
    ) -> list[HistoryRecord]:
        """Return the newest records before an id. Only small single predictions have payloads."""
        is_small = sa.and_(records.c.kind == "predict", _STORED_BYTES <= MAX_LISTED_BYTES)
        query = filters.build_query(_select_columns(is_small), limit, before, is_descending=True)
        with self.database.transaction() as connection:
            page = [HistoryRecord(*row) for row in connection.execute(query)]
        return [r if r.uncompressed_bytes <= MAX_LISTED_BYTES else r.drop_payloads() for r in page]

    def list_oldest(
        self, filters: HistoryFilter, after: str, row_count: int
    ) -> list[HistoryRecord]:
        """Return the oldest records after an id that together hold about `row_count` rows.

        Those of more than `MAX_INLINE_BYTES` have no payloads.
        """
        columns = [*records.c["id", "task", "row_count"], _STORED_BYTES]
        ids, total_rows, total_bytes = [], 0, 0
        with self.database.transaction() as connection:
            summaries = connection.execute(filters.build_query(columns, row_count, after)).all()
        for record_id, _, count, size in summaries:
            ids.append(record_id)
            total_rows, total_bytes = total_rows + count, total_bytes + size
            if total_rows >= row_count or total_bytes >= _MAX_PAGE_BYTES:
                break
        return self.find_records(ids, MAX_INLINE_BYTES)

    def read_blocks(self, record_id: str, column: Literal["request", "answer"]) -> Iterator[bytes]:
        """Yield a record's stored payload in blocks, without holding all of it in memory."""
        is_record, payload = records.c.id == record_id, records.c[column]
        with self.database.transaction() as connection:
            size = connection.scalar(sa.select(sa.func.length(payload)).where(is_record))
            if size is None:
                raise _build_not_found_error(record_id)
            if self.database.is_sqlite:  # where substr() would load the whole value
                row_id = connection.scalar(sa.select(sa.column("rowid")).where(is_record))
                driver: Any = connection.connection.driver_connection
                with driver.blobopen(records.name, column, row_id, readonly=True) as blob:
                    yield from iter(partial(blob.read, _BLOCK_BYTES), b"")
                return
            for start in range(1, size + 1, _BLOCK_BYTES):
                block = sa.func.substr(payload, start, _BLOCK_BYTES, type_=sa.LargeBinary)
                if (content := connection.scalar(sa.select(block).where(is_record))) is None:
                    raise _build_not_found_error(record_id)  # it was pruned meanwhile
                yield content

    def prune(self, before: datetime) -> int:
        """Delete older records and their chunks. Return the number of records."""
        count = delete_older_rows(self.database, records.c.id, before)
        delete_older_rows(self.database, record_chunks.c.record_id, before)
        return count

    def check_connection(self, writing: bool) -> None:
        """Raise UnavailableError unless the database can be read and, with `writing`, written."""
        with self.database.transaction() as connection:
            connection.execute(sa.select(records.c.id).limit(1))
            if writing:
                connection.execute(probe.delete())
                connection.execute(probe.insert().values(padding=os.urandom(1 << 16)))


def delete_older_rows(database: Database, record_id: sa.Column[str], before: datetime) -> int:
    """Delete the rows whose `record_id` is older than `before`, in short transactions."""
    table, total = record_id.table, 0
    oldest = sa.select(*table.primary_key).where(record_id < compute_id_bound(before))
    oldest = oldest.order_by(*table.primary_key).limit(_ROWS_PER_DELETE)
    delete = table.delete().where(sa.tuple_(*table.primary_key).in_(oldest))
    while True:
        with database.transaction() as connection:
            count = connection.execute(delete).rowcount
        if not count:
            return total
        total += count
        time.sleep(0.02)  # SQLite's waiting writers poll for the lock


def _find_idempotency_records(
    connection: sa.Connection, keys: Sequence[str]
) -> dict[str, IdempotencyRecord]:
    query = sa.select(*records.c["retry_key", "id", "version", "digest"])
    rows = connection.execute(query.where(records.c.retry_key.in_(keys)))
    return {key: IdempotencyRecord(*values) for key, *values in rows}


def _select_columns(has_payloads: sa.ColumnElement[bool]) -> list[Any]:
    """Return a record's columns, with empty payloads unless `has_payloads` holds."""
    *summary, request, response = records.c
    empty = sa.literal(b"")
    return [*summary, *(sa.case((has_payloads, c), else_=empty) for c in (request, response))]


def _build_not_found_error(record_id: str) -> NotFoundError:
    return NotFoundError("unknown_record", "the history has no record {id!r}", id=record_id[:80])


@cache
def _build_insert(row_count: int, placeholder: str) -> str:
    """One statement for all rows: with one for each, the writer waits for the GIL each time."""
    columns = HistoryRecord._fields
    values = ", ".join([f"({', '.join([placeholder] * len(columns))})"] * row_count)
    return f"INSERT INTO records ({', '.join(columns)}) VALUES {values} ON CONFLICT DO NOTHING"
