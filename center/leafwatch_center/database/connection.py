"""Opens a SQLite or PostgreSQL database, and migrates it to the current schema."""

import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Connection, Engine, Row, create_engine, event, select
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from leafwatch.errors import LeafwatchError, SettingsError
from leafwatch_center.database.tables import facts
from leafwatch_center.database.upsert import build_insert

MIGRATIONS_DIRECTORY = Path(__file__).with_name("migrations")
TIMEOUT_S = 10  # for a SQLite lock, or a PostgreSQL connection
MAX_OVERFLOW_CONNECTIONS = 50  # more than the web server has threads
SQLITE_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",
    "foreign_keys = ON",
    # Random event ids spread one batch over thousands of pages, which should stay in memory until the commit.
    "cache_size = -32000",
    "wal_autocheckpoint = 30000",
)

type AnyRow = Row[*tuple[Any, ...]]


class Database:
    def __init__(self, url: URL) -> None:
        is_sqlite = url.drivername == "sqlite"
        self.name = url.database if is_sqlite else f"{url.database} at {url.host or 'localhost'}"
        self.engine = _create_sqlite_engine(url) if is_sqlite else _create_postgresql_engine(url)
        # SQLite polls for its lock, so busy ingestion would starve the other writers.
        self._write_lock = Lock()
        try:
            with self.begin_write() as connection:
                _migrate_schema(connection)
                self.id = _get_or_create_id(connection)
        except CommandError as error:
            raise SettingsError(f"database {self.name} is from a later leafwatch version; upgrade leafwatch") from error
        except SQLAlchemyError as error:
            raise LeafwatchError(f"cannot open database {self.name}: {describe_database_error(error)}") from None

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        """Yield a connection for reading."""
        with self.engine.connect() as connection:
            yield connection

    @contextmanager
    def begin_write(self) -> Iterator[Connection]:
        """Yield a connection in a transaction, which is durable when the context exits."""
        with self._write_lock, self.engine.begin() as connection:
            if connection.dialect.name == "sqlite":
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def close(self) -> None:
        self.engine.dispose()


def describe_database_error(error: SQLAlchemyError) -> str:
    """Return the driver's message, without the SQL statement and its parameters."""
    cause = error.orig if isinstance(error, DBAPIError) else error
    return str(cause).partition("\n")[0]


def _create_sqlite_engine(url: URL) -> Engine:
    path = Path(str(url.database))
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists():
        path.touch(mode=0o600)
    engine = create_engine(url, max_overflow=MAX_OVERFLOW_CONNECTIONS, connect_args={"timeout": TIMEOUT_S})
    event.listen(engine, "connect", _configure_sqlite_connection)
    return engine


def _configure_sqlite_connection(connection: sqlite3.Connection, _record: object) -> None:
    connection.isolation_level = None  # the driver's implicit transactions would not cover a migration's DDL
    for pragma in SQLITE_PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _create_postgresql_engine(url: URL) -> Engine:
    options = {"connect_timeout": TIMEOUT_S, "client_encoding": "utf8"}
    return create_engine(url, max_overflow=MAX_OVERFLOW_CONNECTIONS, pool_pre_ping=True, connect_args=options)


def _migrate_schema(connection: Connection) -> None:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS_DIRECTORY).replace("%", "%%"))
    command.upgrade(config, "head")


def _get_or_create_id(connection: Connection) -> str:
    """Return the random id that distinguishes this database from any other."""
    statement = build_insert(connection, facts).values(name="id", value=uuid.uuid4().hex)
    connection.execute(statement.on_conflict_do_nothing())
    return str(connection.execute(select(facts.c.value).where(facts.c.name == "id")).scalar_one())
