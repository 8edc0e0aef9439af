"""Keeps a scenario's measurements visible when one of its assertions fails."""

from contextlib import contextmanager


@contextmanager
def attach_to_failure(summary):
    try:
        yield
    except AssertionError as error:
        error.add_note(summary)
        raise
