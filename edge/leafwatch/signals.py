"""SIGINT, SIGTERM and SIGHUP handling for the commands that run until they are stopped."""

import os
import signal
from collections.abc import Callable
from threading import Event, Thread

STANDARD_STREAM_DESCRIPTORS = (0, 1, 2)


def install_signal_handlers(request_reload: Callable[[], None] | None = None) -> Event:
    """Return an event that SIGINT and SIGTERM set.

    SIGHUP calls `request_reload`. It sets the event instead if there is no such callback or if the terminal was closed,
    except under nohup.
    """
    stop = Event()
    terminal_descriptors = [descriptor for descriptor in STANDARD_STREAM_DESCRIPTORS if os.isatty(descriptor)]
    is_under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN

    def handle_stop_signal(_signal_number: int, _frame: object) -> None:
        # On another thread: a handler that interrupts `stop.wait` would deadlock on that call's lock.
        Thread(target=stop.set).start()

    def handle_hangup(signal_number: int, frame: object) -> None:
        is_terminal_open = all(map(os.isatty, terminal_descriptors))
        if request_reload and (is_under_nohup or is_terminal_open):
            request_reload()
        elif not is_under_nohup:
            handle_stop_signal(signal_number, frame)

    signal.signal(signal.SIGINT, handle_stop_signal)
    signal.signal(signal.SIGTERM, handle_stop_signal)
    signal.signal(signal.SIGHUP, handle_hangup)
    return stop
