"""The outbox's SQLite database: schema migrations, transactions and error classification."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import RLock
from typing import Any

from leafwatch.errors import LeafwatchError

# Migration n upgrades format n to n + 1. AUTOINCREMENT keeps the highest number ever used, even after rows are deleted.
_MIGRATIONS = (
    """
    CREATE TABLE stream (id TEXT NOT NULL);
    INSERT INTO stream VALUES (lower(hex(randomblob(16))));
    CREATE TABLE events (number INTEGER PRIMARY KEY AUTOINCREMENT, topic TEXT NOT NULL, payload BLOB NOT NULL);
    CREATE TABLE pictures (number INTEGER PRIMARY KEY AUTOINCREMENT, topic TEXT NOT NULL, payload BLOB NOT NULL);
    CREATE TABLE open_alerts (condition TEXT PRIMARY KEY);
    """,
    "CREATE TABLE memory (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;",
    # An event's `seq` is its `number` minus its stream's `after`. Unsent messages are listed in a separate table, so
    # that an acknowledgement does not rewrite a payload.
    """
    CREATE TABLE streams (id TEXT NOT NULL, after INTEGER NOT NULL);
    INSERT INTO streams SELECT id, 0 FROM stream;
    DROP TABLE stream;
    CREATE TABLE unsent (lane TEXT, number INTEGER, PRIMARY KEY (lane, number)) WITHOUT ROWID;
    INSERT INTO unsent SELECT iif(topic LIKE '%/events/alert', 'alerts', 'events'), number FROM events;
    INSERT INTO unsent SELECT 'pictures', number FROM pictures;
    ALTER TABLE pictures ADD COLUMN event INTEGER;
    CREATE INDEX pictures_by_event ON pictures (event);
    CREATE TABLE sent_by (age_s REAL PRIMARY KEY, events INTEGER, pictures INTEGER) WITHOUT ROWID;
    CREATE TABLE facts (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
    """,
)
# deploy/install.sh imports this name from older and newer releases to check a rollback: do not rename or move it.
FORMAT = len(_MIGRATIONS)

# These errors come from the disk or the operating system. Any other error means that the file is corrupt.
_TRANSIENT_ERROR_CODES = {
    getattr(sqlite3, f"SQLITE_{name}")
    for name in ("FULL", "IOERR", "READONLY", "CANTOPEN", "PERM", "BUSY", "LOCKED", "NOMEM", "PROTOCOL")
}
_PRIMARY_ERROR_CODE_MASK = 0xFF


class StorageError(LeafwatchError):
    """The outbox cannot be read or written. `is_corruption` distinguishes a corrupt file from a failing disk."""

    def __init__(self, message: str, is_corruption: bool = False) -> None:
        super().__init__(message)
        self.is_corruption = is_corruption


class Database:
    """A thread-safe SQLite connection, migrated to `FORMAT`. The database is in memory if `path` is None."""

    def __init__(self, path: Path | None) -> None:
        self._display_name = path or "in memory"
        self._lock = RLock()
        self.corruption_error: StorageError | None = None  # the first one raised on any thread
        with self._translate_errors():
            self._connection = sqlite3.connect(path or ":memory:", timeout=1, check_same_thread=False)
        try:
            stored_format = self._configure_and_migrate()
        except LeafwatchError:
            self.close()
            raise
        self.is_new = stored_format == 0

    @contextmanager
    def locked_connection(self) -> Iterator[sqlite3.Connection]:
        """Hold the reentrant lock, and convert SQLite errors raised in the block to `StorageError`."""
        with self._lock, self._translate_errors():
            yield self._connection

    @contextmanager
    def transaction(self, durable: bool = True) -> Iterator[sqlite3.Connection]:
        """Commit the block atomically. Unless `durable`, the commit is not synced, and a power loss may undo it."""
        with self.locked_connection() as connection:
            connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            with connection:
                yield connection

    def query_scalar(self, query: str, *parameters: object, default: Any = 0) -> Any:
        """Return the first column of the first row, or `default` if there is no row or the value is NULL."""
        with self.locked_connection() as connection:
            row = connection.execute(query, parameters).fetchone()
        return default if not row or row[0] is None else row[0]

    def get_metadata(self, name: str, default: Any = 0) -> Any:
        return self.query_scalar("SELECT value FROM facts WHERE name = ?", name, default=default)

    def set_metadata(self, **values: object) -> None:
        """Store each keyword argument under its name. Must be called inside `transaction`."""
        self._connection.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?)", values.items())

    @property
    def reusable_bytes(self) -> int:
        """The size of the free pages, which SQLite fills before it grows the file."""
        return int(self.query_scalar("PRAGMA freelist_count") * self.query_scalar("PRAGMA page_size"))

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def _configure_and_migrate(self) -> int:
        """Return the format that the database had before the migration."""
        with self.locked_connection() as connection:
            # Debian builds SQLite with secure_delete on, which overwrites deleted pages and doubles flash wear.
            connection.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA secure_delete = OFF; PRAGMA journal_size_limit = 8000000"
            )
            stored_format: int = self.query_scalar("PRAGMA user_version")
            if stored_format > FORMAT:
                raise LeafwatchError(
                    f"{self._display_name} has format {stored_format}, written by a newer leafwatch; "
                    f"this version reads formats up to {FORMAT}"
                )
            if stored_format < FORMAT:
                migrations = " ".join(_MIGRATIONS[stored_format:])
                connection.executescript(f"BEGIN; {migrations} PRAGMA user_version = {FORMAT}; COMMIT;")
        return stored_format

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, UnicodeDecodeError) as error:  # SQLite's message may quote corrupt bytes
            error_code = getattr(error, "sqlite_errorcode", 0) & _PRIMARY_ERROR_CODE_MASK
            is_corruption = error_code not in _TRANSIENT_ERROR_CODES
            storage_error = StorageError(f"outbox {self._display_name}: {error}", is_corruption)
            if is_corruption and not self.corruption_error:
                self.corruption_error = storage_error
            raise storage_error from error
