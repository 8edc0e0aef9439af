"""User accounts and login sessions. Passwords and session tokens are stored only as hashes."""

import hashlib
import secrets
from datetime import datetime, timedelta

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from sqlalchemy import Connection, delete, insert, select

from leafwatch.errors import SettingsError
from leafwatch_center.database.tables import logins, users
from leafwatch_center.database.upsert import upsert_rows

MIN_PASSWORD_LENGTH = 10
MAX_CREDENTIAL_LENGTH = 200
SESSION_LIFETIME = timedelta(days=30)

_password_hasher = PasswordHasher()


def list_user_names(connection: Connection) -> list[str]:
    return list(connection.scalars(select(users.c.name).order_by(users.c.name)))


def normalize_user_name(name: str) -> str:
    """Undo the capitalization and trailing space that phone keyboards add."""
    return name.strip().lower()


def set_password(connection: Connection, name: str, password: str) -> None:
    """Create or update a user, and end all of that user's sessions."""
    name = normalize_user_name(name)
    if not 0 < len(name) <= MAX_CREDENTIAL_LENGTH or ":" in name or not name.isprintable():
        raise SettingsError(f"a user name must have 1 to {MAX_CREDENTIAL_LENGTH} printable characters, and no colon")
    if not MIN_PASSWORD_LENGTH <= len(password) <= MAX_CREDENTIAL_LENGTH:
        raise SettingsError(f"a password must have {MIN_PASSWORD_LENGTH} to {MAX_CREDENTIAL_LENGTH} characters")
    upsert_rows(connection, users, [{"name": name, "password_hash": _password_hasher.hash(password)}])
    connection.execute(delete(logins).where(logins.c.name == name))


def remove_user(connection: Connection, name: str) -> None:
    result = connection.execute(delete(users).where(users.c.name == normalize_user_name(name)))
    if not result.rowcount:
        raise SettingsError(f"user '{name}' does not exist")


def get_password_hash(connection: Connection, name: str) -> str | None:
    if not name.isprintable():
        return None
    password_hash: str | None = connection.scalar(select(users.c.password_hash).where(users.c.name == name))
    return password_hash


def verify_password(password_hash: str | None, password: str) -> bool:
    """Check `password`. `password_hash` is None for an unknown user."""
    if not password_hash:
        _password_hasher.hash(password)  # so that the response time does not reveal whether the user exists
        return False
    try:
        return _password_hasher.verify(password_hash, password)
    except VerificationError:
        return False


def create_session(connection: Connection, name: str, now: datetime) -> str:
    """Return the token for the session cookie. Also deletes expired sessions."""
    token = secrets.token_urlsafe(32)
    connection.execute(delete(logins).where(logins.c.expires < now))
    connection.execute(insert(logins).values(token_hash=_hash_token(token), name=name, expires=now + SESSION_LIFETIME))
    return token


def get_session_user(connection: Connection, token: str, now: datetime) -> str | None:
    query = select(logins.c.name).where(logins.c.token_hash == _hash_token(token), logins.c.expires > now)
    return connection.execute(query).scalar_one_or_none()


def delete_session(connection: Connection, token: str) -> None:
    connection.execute(delete(logins).where(logins.c.token_hash == _hash_token(token)))


def _hash_token(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
