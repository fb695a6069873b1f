"""API keys. The database holds only their digests."""

import hashlib
import secrets
from typing import Literal, NamedTuple

import sqlalchemy as sa

from overflight.errors import ConflictError, Joined, NotFoundError
from overflight.settings import Settings
from overflight.storage.database import Database
from overflight.storage.tables import api_keys, key_requirement

Role = Literal["predict", "admin"]
FIRST_START = "first-start"  # the name of the key that a public server creates for itself
NO_ACTIVE_KEY = (
    "A key is required, but none is active. Create one with `overflight keys add NAME --admin`, "
    "or allow keyless access on the loopback address with `overflight keys reopen`."
)


class Caller(NamedTuple):
    name: str | None  # None on a server with no keys
    role: Role


def hash_key(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()


def load_active_keys(settings: Settings, database: Database) -> dict[str, Caller]:
    """Return the caller of every active key, by the key's digest."""
    predict_keys = _parse_keys(settings.predict_keys.get_secret_value(), "predict")
    admin_keys = _parse_keys(settings.api_keys.get_secret_value(), "admin")
    with database.transaction() as connection:
        stored_keys = {
            digest: Caller(name, role)
            for name, digest, role in connection.execute(sa.select(api_keys))
            # That key was printed to a log, so it expires once the operator has set one.
            if not (name == FIRST_START and admin_keys)
        }
    return stored_keys | predict_keys | admin_keys


def load_required_keys(settings: Settings, database: Database) -> dict[str, Caller] | None:
    """Return the active keys, or None if no key is required. An empty dict admits nobody."""
    active_keys = load_active_keys(settings, database)
    # Read second: a key that is revoked between the two queries has left the requirement behind.
    with database.transaction() as connection:
        is_required = connection.scalar(sa.select(sa.exists(key_requirement)))
    return active_keys if active_keys or is_required else None


def register_environment_keys(settings: Settings, database: Database) -> None:
    """Require a key if a server starts with keys, since a restart may lack the variables."""
    admin_keys = _parse_keys(settings.api_keys.get_secret_value(), "admin")
    if admin_keys or _parse_keys(settings.predict_keys.get_secret_value(), "predict"):
        with database.transaction() as connection:
            _require_key(database, connection)
            if admin_keys:
                connection.execute(api_keys.delete().where(api_keys.c.name == FIRST_START))


def add_key(database: Database, name: str, role: Role) -> str:
    """Create and return a key. It cannot be retrieved later."""
    key = f"ovf_{secrets.token_urlsafe(32)}"
    insert = database.insert(api_keys).values(name=name, sha256=hash_key(key.encode()), role=role)
    with database.transaction() as connection:
        is_first_key = _require_key(database, connection)
        if name == FIRST_START and not is_first_key:  # a restart must not undo a revocation
            raise ConflictError(
                "reserved_key_name",
                "the name {name!r} is reserved for a database's first key",
                name=name,
            )
        if not connection.scalar(insert.on_conflict_do_nothing().returning(api_keys.c.role)):
            raise ConflictError("key_exists", "there is already a key named {name!r}", name=name)
    return key


def revoke_key(database: Database, name: str) -> None:
    with database.transaction() as connection:
        _require_key(database, connection)  # a concurrent reopening may have missed this key
        if not connection.execute(api_keys.delete().where(api_keys.c.name == name)).rowcount:
            raise NotFoundError("unknown_key", "there is no stored key named {name!r}", name=name)


def reopen_database(settings: Settings, database: Database) -> None:
    """Allow keyless access on the loopback address. Raise ConflictError while any key is active."""
    if names := sorted(
        caller.name or "" for caller in load_active_keys(settings, database).values()
    ):
        raise ConflictError(
            "keys_active",
            "keys are still active: {names}. Revoke the stored keys, and unset "
            "OVERFLIGHT_API_KEYS and OVERFLIGHT_PREDICT_KEYS",
            names=Joined(names),
        )
    with database.transaction() as connection:
        connection.execute(key_requirement.delete())


def _require_key(database: Database, connection: sa.Connection) -> bool:
    """Record that a key is required. Return whether none was before."""
    insert = database.insert(key_requirement).values(id=1).on_conflict_do_nothing()
    return connection.scalar(insert.returning(key_requirement.c.id)) is not None


def _parse_keys(text: str, role: Role) -> dict[str, Caller]:
    keys = [key.strip() for key in text.split(",") if key.strip()]
    return {
        hash_key(key.encode()): Caller(f"{role}-{number}", role)
        for number, key in enumerate(keys, 1)
    }
