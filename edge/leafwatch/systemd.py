"""The sd_notify protocol: readiness, status text and watchdog keep-alives."""

import os
import socket
import time

KEEP_ALIVES_PER_WATCHDOG_PERIOD = 6
MAX_KEEP_ALIVE_INTERVAL_S = 1.0


class SystemdNotifier:
    """Sends nothing unless NOTIFY_SOCKET is set."""

    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address  # "@" marks an abstract socket
        self._interval_s = MAX_KEEP_ALIVE_INTERVAL_S
        watchdog_period_us = os.environ.get("WATCHDOG_USEC")
        if watchdog_period_us:
            self._interval_s = min(self._interval_s, int(watchdog_period_us) / 1e6 / KEEP_ALIVES_PER_WATCHDOG_PERIOD)
        self._next_keep_alive_s = 0.0
        self._has_sent_ready = False
        self._sent_status_text = ""

    def notify_alive(self, status_text: str) -> None:
        """Rate-limited. The first message also reports readiness."""
        now_s = time.monotonic()
        if now_s < self._next_keep_alive_s:
            return
        assignments = ["WATCHDOG=1"]
        if not self._has_sent_ready:
            assignments.append("READY=1")
        if status_text != self._sent_status_text:
            assignments.append(f"STATUS={status_text}")
        if self._send_message("\n".join(assignments)):
            self._next_keep_alive_s = now_s + self._interval_s
            self._has_sent_ready = True
            self._sent_status_text = status_text

    def notify_stopping(self) -> None:
        self._send_message("STOPPING=1")

    def _send_message(self, message: str) -> bool:
        """Never blocks. Return whether the message was sent."""
        if not self._address:
            return False
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket:
                notify_socket.sendto(message.encode(), socket.MSG_DONTWAIT, self._address)
        except OSError:
            return False
        return True
