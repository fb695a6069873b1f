"""The idempotency keys of requests that change state, each with its response."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import sqlalchemy as sa

from overflight.storage.database import Database
from overflight.storage.tables import idempotency_keys

RETENTION = timedelta(days=30)
_columns = idempotency_keys.c


class StoredResponse(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


class IdempotencyRecord(NamedTuple):
    request_digest: str
    response: StoredResponse | None  # None while the request runs, or if it was interrupted


def find_record(database: Database, key: str) -> IdempotencyRecord | None:
    """Return the record of `key`, if it was claimed within `RETENTION`."""
    query = sa.select(*_columns["request_digest", "status", "headers", "body"]).where(
        _columns.key == key, _columns.created_at >= datetime.now(UTC) - RETENTION
    )
    with database.transaction() as connection:
        if (row := connection.execute(query).first()) is None:
            return None
    digest, status, headers, body = row
    return IdempotencyRecord(digest, status and StoredResponse(status, headers, body))


def claim_key(database: Database, key: str, request_digest: str) -> bool:
    """Delete expired keys and insert `key`. Of concurrent callers, exactly one gets True."""
    now = datetime.now(UTC)
    insert = database.insert(idempotency_keys).values(
        key=key, request_digest=request_digest, created_at=now
    )
    with database.transaction() as connection:
        connection.execute(idempotency_keys.delete().where(_columns.created_at < now - RETENTION))
        return connection.scalar(insert.on_conflict_do_nothing().returning(_columns.key)) == key


def save_response(database: Database, key: str, response: StoredResponse) -> None:
    update = idempotency_keys.update().where(_columns.key == key).values(response._asdict())
    with database.transaction() as connection:
        connection.execute(update)


def release_key(database: Database, key: str) -> None:
    """Delete the claim on `key`, so that a retry is executed."""
    with database.transaction() as connection:
        connection.execute(
            idempotency_keys.delete().where(_columns.key == key, _columns.status.is_(None))
        )
