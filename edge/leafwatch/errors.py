"""Errors that a user can fix, and the formatting of their messages. The CLI prints them without a traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # importing pydantic would slow down `--help`
    from pydantic import ValidationError

MAX_VALIDATION_MESSAGE_LENGTH = 300
MIN_SUGGESTION_SIMILARITY = 0.55


class LeafwatchError(Exception):
    exit_status = 1


class InputError(LeafwatchError):
    """An image, video or array cannot be read."""


class SettingsError(LeafwatchError):
    """A settings file, profile or model file is invalid."""

    exit_status = 2


class BrokerError(LeafwatchError):
    """The MQTT broker cannot be reached, or rejects the connection or a message."""


class CommandRejectedError(LeafwatchError):
    """A well-formed command cannot be executed in the station's current state."""


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a failed import in the block to a `SettingsError` that names the optional dependency group `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise SettingsError(
            f"this needs the '{extra}' extra ({error.name} is missing). In the checkout: pip install '.[{extra}]'"
        ) from error


def format_validation_error(error: ValidationError) -> str:
    """Describe the first problem in one truncated and escaped line, which is safe to print for untrusted input."""
    details = error.errors()[0]
    location = ".".join(map(str, details["loc"]))
    message = details["msg"].removeprefix("Value error, ")
    if location:
        message = f"{location}: {message}"
    return escape_unprintable(message[:MAX_VALIDATION_MESSAGE_LENGTH])


def escape_unprintable(text: str) -> str:
    """Escape control characters, so that a file name or MQTT payload cannot inject terminal escape sequences."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def format_suggestion(value: str, choices: Iterable[str]) -> str:
    """Suggest the choice most similar to `value`, or list all `choices` if none is similar."""
    choices_by_casefold = {choice.casefold(): choice for choice in choices}
    matches = get_close_matches(value.casefold(), choices_by_casefold, n=1, cutoff=MIN_SUGGESTION_SIMILARITY)
    if matches:
        return f"did you mean '{choices_by_casefold[matches[0]]}'?"
    return f"expected one of: {', '.join(choices_by_casefold.values())}"
