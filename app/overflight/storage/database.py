"""The connection to SQLite or Postgres, and the migrations that are applied on opening it."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from filelock import FileLock
from sqlalchemy.dialects import postgresql, sqlite

import overflight
from overflight.errors import ConflictError, StorageError, UnavailableError

_MIGRATION_LOCK = 0x0F11647
_FILE_MODE = 0o600  # SQLite gives the WAL and its index the mode of the database file
_UNTRANSLATABLE_CHARACTER = "22P05"  # a Postgres SQLSTATE
# A second @ after USER:PASSWORD@, other than in the value of a query parameter.
_UNESCAPED_AT_SIGN = re.compile(r"[^:]*://[^:/]*:[^@]*@([^?]*|[^=]*)@")
_POSTGRES_DEFAULTS = {
    # Without these timeouts, an unresponsive server would block a request for minutes.
    "connect_timeout": "5",
    "tcp_user_timeout": "10000",
    "keepalives_idle": "10",
    # The default is the database's encoding, and for SQL_ASCII psycopg returns text as bytes.
    "client_encoding": "utf8",
}

_PACKAGE = Path(overflight.__file__).parent
# A wheel carries the migrations inside the package, and a checkout at its root.
MIGRATIONS = next(
    directory / "migrations"
    for directory in (_PACKAGE, _PACKAGE.parents[1])
    if (directory / "migrations").is_dir()
)
VERSION_TABLE = "overflight_version"

# Releases 0.1.0 and 0.2.0 keep their revision in Alembic's default table. Any application may own
# that table and that revision id, so their databases are identified by these columns.
_LEGACY_VERSION_TABLE = sa.table("alembic_version", sa.column("version_num"))
_LEGACY_REVISION = "0001"
_LEGACY_COLUMNS = {
    "records": {"id", "task", "kind", "row_count", "request_id", "retry_key", "request", "answer"},
    "outcomes": {"record_id", "row", "task", "margin", "names", "measured", "lessons"},
    "api_keys": {"name", "sha256", "role"},
    "probe": {"padding"},
}


class Database:
    """Keep no state in a Postgres session: a pooler may give each transaction a different one.

    That excludes prepared statements, SET without LOCAL, session-level advisory locks, temporary
    tables, and cursors that outlive their transaction.
    """

    def __init__(self, url: str, create: bool = True, *, in_job_process: bool = False) -> None:
        """Open and migrate `url`. With `in_job_process`, migration is left to the server."""
        self.engine = _create_engine(url, in_job_process)
        self.is_sqlite = self.engine.dialect.name == "sqlite"
        self._file = Path(self.engine.url.database or "").absolute()
        if self.is_sqlite and not create and not self._file.exists():
            raise StorageError(
                "database_not_found",
                "there is no history at {path}: set OVERFLIGHT_DATABASE_URL",
                path=str(self._file),
            )
        if not in_job_process:
            try:
                self._migrate()
            except BaseException:
                self.engine.dispose()
                raise

    def __reduce__(self) -> tuple[object, ...]:
        """Unpickling opens the receiving process's own connection."""
        return _open_in_job_process, (self.engine.url.render_as_string(hide_password=False),)

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        """Yield a connection that commits on exit. A database failure raises UnavailableError."""
        try:
            with self.engine.begin() as connection:
                yield connection
        except (sa.exc.IntegrityError, sa.exc.DataError) as error:
            if getattr(error.orig, "sqlstate", None) == _UNTRANSLATABLE_CHARACTER:
                raise ConflictError(
                    "unencodable_text",
                    "the database's encoding lacks a character: {cause}",
                    cause=_format_cause(error),
                ) from None
            raise  # a bug in the statement, not an outage
        except (sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
            template, cause = "the database is not available: {cause}", _format_cause(error)
            raise UnavailableError("database_unavailable", template, cause=cause) from error

    def insert(self, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
        """Return an INSERT that supports ON CONFLICT."""
        return sqlite.insert(table) if self.is_sqlite else postgresql.insert(table)

    def back_up(self, path: Path) -> None:
        """Write a consistent copy of the SQLite file to `path`, even while it is in use."""
        if not self.is_sqlite:
            raise StorageError("backup_not_supported", "back up Postgres with its own pg_dump")
        if path.exists():
            raise StorageError("backup_exists", "{path} exists: name a new file", path=str(path))
        with TemporaryDirectory(dir=path.parent) as directory, self.transaction() as connection:
            (staging_path := Path(directory, "copy")).touch(_FILE_MODE)
            connection.exec_driver_sql("VACUUM INTO ?", (str(staging_path),))
            staging_path.replace(path)

    def close(self) -> None:
        """Close every connection. An SQLite file then holds all commits, without its WAL."""
        self.engine.dispose()  # a connection that has just enabled the WAL cannot checkpoint it
        if not self.is_sqlite or not self._file.exists():
            return
        # SQLite checkpoints by itself only when the last connection of any process closes, and it
        # skips a checkpoint while another one is running.
        with self._lock_file():
            try:
                with self.transaction() as connection:
                    # Waiting for a reader would block the writes of a server that is running.
                    connection.exec_driver_sql("PRAGMA busy_timeout=0")
                    connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").close()
            finally:
                self.engine.dispose()

    def _migrate(self) -> None:
        """Migrate under a lock, since several processes may start at once."""
        if not self.is_sqlite:
            with self.transaction() as connection:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
                _upgrade_schema(connection)
            return
        with self._lock_file():
            if not self._file.exists():
                self._file.touch(_FILE_MODE)
            with self.transaction() as connection:
                connection.exec_driver_sql("BEGIN")  # the driver opens none for DDL
                _upgrade_schema(connection)
            with self.transaction() as connection:  # last, so that a rejected file is unchanged
                connection.exec_driver_sql("PRAGMA journal_mode=WAL").close()

    def _lock_file(self) -> FileLock:
        return FileLock(f"{self._file}.lock")


@cache
def _open_in_job_process(url: str) -> Database:
    return Database(url, in_job_process=True)


def _format_cause(error: Exception) -> str:
    """Return the first line of the driver's message. The other lines may quote stored values."""
    return str(getattr(error, "orig", error)).partition("\n")[0]


def _create_engine(text: str, in_job_process: bool) -> sa.Engine:
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        url = sa.URL.create("unreadable")
    if url.get_backend_name() in ("postgresql", "postgres"):
        if _UNESCAPED_AT_SIGN.match(text):
            # The end of the password would be resolved as a host name, and shown in the error.
            raise StorageError(
                "ambiguous_database_url",
                "OVERFLIGHT_DATABASE_URL is ambiguous: "
                "write @ as %40 in the password and in the database name",
            )
        return sa.create_engine(
            url.set(drivername="postgresql+psycopg", query={**_POSTGRES_DEFAULTS, **url.query}),
            connect_args={"prepare_threshold": None},
            hide_parameters=True,
            pool_pre_ping=True,
            pool_timeout=10,
        )
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise StorageError(
            "invalid_database_url",
            "OVERFLIGHT_DATABASE_URL must be sqlite:///FILE or "
            "postgresql://USER:PASSWORD@HOST/NAME",
        )
    engine = sa.create_engine(
        url,
        connect_args={"timeout": 20},
        hide_parameters=True,
        # A job process is killed without cleanup, so it must not keep an idle connection.
        poolclass=sa.NullPool if in_job_process else sa.QueuePool,
    )
    sa.event.listen(engine, "connect", _sync_every_commit)
    return engine


def _sync_every_commit(connection: sqlite3.Connection, _: object) -> None:
    connection.execute("PRAGMA synchronous=FULL")


def _upgrade_schema(connection: sa.Connection) -> None:
    """Apply the pending migrations. The caller holds a transaction and the migration lock."""
    config = Config(attributes={"connection": connection, "version_table": VERSION_TABLE})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    if _is_legacy_database(connection):
        command.stamp(config, _LEGACY_REVISION)
        _supersede_legacy_revision(connection)
    sa.event.listen(connection, "before_execute", _reject_table_name_conflict)
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        template = "the database is from a newer Overflight: {cause}"
        raise StorageError("database_too_new", template, cause=str(error)) from None


def _is_legacy_database(connection: sa.Connection) -> bool:
    inspector = sa.inspect(connection)
    return not inspector.has_table(VERSION_TABLE) and all(
        inspector.has_table(table)
        and columns <= {column["name"] for column in inspector.get_columns(table)}
        for table, columns in _LEGACY_COLUMNS.items()
    )


def _supersede_legacy_revision(connection: sa.Connection) -> None:
    """Write a revision that 0.1.0 and 0.2.0 do not know, so that they reject the newer schema."""
    table = _LEGACY_VERSION_TABLE
    if sa.inspect(connection).has_table(table.name):
        update = table.update().where(table.c.version_num == _LEGACY_REVISION)
        connection.execute(update.values(version_num=f"moved_to_{VERSION_TABLE}"))


def _reject_table_name_conflict(connection: sa.Connection, statement: object, *_: object) -> None:
    """Raise StorageError if `statement` creates a table whose name is already in use."""
    if isinstance(statement, sa.schema.CreateTable):
        inspector, name = sa.inspect(connection), statement.element.name
        if inspector.has_table(name, schema=inspector.default_schema_name):
            raise StorageError(
                "table_name_conflict",
                "the database has a table {name!r} that Overflight did not create, and Overflight "
                "needs that name. Nothing was changed. Set OVERFLIGHT_DATABASE_URL to another "
                "database or, on Postgres, give Overflight's user a schema of its own",
                name=name,
            )
