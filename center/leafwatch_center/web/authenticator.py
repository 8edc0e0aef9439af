"""Verifies passwords one at a time, and rate-limits failed attempts by client address."""

import hashlib
import hmac
import secrets
import time
from collections import deque
from threading import Lock

from fastapi import HTTPException
from sqlalchemy import Connection

from leafwatch_center.users import get_password_hash, normalize_user_name, verify_password

MAX_FAILURES = 10
FAILURE_WINDOW_S = 60.0
MAX_TRACKED_FAILURES = 10_000


class Authenticator:
    def __init__(self) -> None:
        self._lock = Lock()  # each Argon2 verification allocates 64 MB
        self._failures: deque[tuple[float, str]] = deque(maxlen=MAX_TRACKED_FAILURES)  # time and client address
        self._hmac_key = secrets.token_bytes()
        # API clients send their password with every request, so an HMAC of the last verified one is cached.
        self._verified_digests: dict[str, bytes] = {}

    def authenticate_user(self, connection: Connection, client_address: str, name: str, password: str) -> str:
        """Return the normalized user name, or raise HTTPException with status 401 or 429."""
        name = normalize_user_name(name)
        password_hash = get_password_hash(connection, name)
        digest = hmac.digest(self._hmac_key, f"{password_hash}\n{password}".encode(), hashlib.sha256)
        with self._lock:
            if self._count_recent_failures(client_address) >= MAX_FAILURES:
                raise HTTPException(429, f"too many failed logins; try again in {FAILURE_WINDOW_S:g} seconds")
            is_cached = hmac.compare_digest(digest, self._verified_digests.get(name, b""))
            if not (is_cached or verify_password(password_hash, password)):
                self._failures.append((time.monotonic(), client_address))
                raise HTTPException(401, "incorrect user name or password")
            self._verified_digests[name] = digest
        return name

    def _count_recent_failures(self, client_address: str) -> int:
        window_start_s = time.monotonic() - FAILURE_WINDOW_S
        return sum(time_s > window_start_s and address == client_address for time_s, address in self._failures)
