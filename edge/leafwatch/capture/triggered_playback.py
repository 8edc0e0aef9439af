"""Plays back one image of another source per trigger, so that a sorting line can be tested without a camera."""

import time
from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from queue import Empty, Full, Queue
from threading import Event, Thread

from leafwatch.capture.source import (
    POLL_INTERVAL_S,
    CameraStateChange,
    Capture,
    CaptureFailure,
    Frame,
    Source,
    Trigger,
    TriggerQueue,
)

PREFETCH_COUNT = 3


class TriggeredPlaybackSource(Source):
    def __init__(self, image_source: Source) -> None:
        self._image_source = image_source
        self._triggers = TriggerQueue()
        self._prefetched: Queue[Capture | None] = Queue(PREFETCH_COUNT)  # None marks the end

    def submit_trigger(self, trigger: Trigger) -> None:
        self._triggers.submit_trigger(trigger)

    def read_captures(self, stop: Event) -> Generator[Capture | None]:
        stop_prefetch = Event()
        prefetch_thread = Thread(target=self._prefetch_captures, args=(stop_prefetch,), name="prefetch", daemon=True)
        prefetch_thread.start()
        try:
            capture = self._prefetched.get()
            yield CameraStateChange(None)
            while capture and not stop.is_set():
                try:
                    trigger = self._triggers.get(timeout=POLL_INTERVAL_S)
                except Empty:
                    yield None
                    continue
                trigger.fired.set()
                if isinstance(capture, Frame):
                    yield replace(capture, trigger=trigger, timestamp_s=time.monotonic(), time=datetime.now(UTC))
                elif isinstance(capture, CaptureFailure):
                    yield replace(capture, trigger=trigger)
                capture = self._prefetched.get()
        finally:
            stop_prefetch.set()
            prefetch_thread.join()

    def _prefetch_captures(self, stop: Event) -> None:
        try:
            with closing(self._image_source.read_captures(stop)) as captures:
                for capture in filter(None, captures):
                    self._enqueue_capture(capture, stop)
        finally:
            self._enqueue_capture(None, stop)

    def _enqueue_capture(self, capture: Capture | None, stop: Event) -> None:
        """Block until the prefetch queue has capacity or `stop` is set."""
        while not stop.is_set():
            with suppress(Full):
                self._prefetched.put(capture, timeout=POLL_INTERVAL_S)
                return
