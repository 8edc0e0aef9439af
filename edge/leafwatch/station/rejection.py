"""The reason why a station does not use the configuration in its files."""

import logging
from dataclasses import dataclass
from typing import Self

from leafwatch.errors import LeafwatchError, escape_unprintable

MAX_MESSAGE_LENGTH = 1000

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Rejection:
    message: str
    settings_sha256: str | None = None  # of the latest configuration that loaded but then failed
    is_disruptive: bool = False  # a retry would interrupt the camera or the PLC connection

    @classmethod
    def from_error(cls, error: BaseException, settings_sha256: str | None, is_disruptive: bool) -> Self:
        is_expected = isinstance(error, LeafwatchError | OSError)
        text = str(error) if is_expected else f"unexpected error while loading the settings: {error!r}"
        message = escape_unprintable("; ".join(text.splitlines()))
        return cls(message[:MAX_MESSAGE_LENGTH], settings_sha256, is_disruptive)

    def log_error(self) -> None:
        log.error("%s; the last good settings stay in use", self.message)
