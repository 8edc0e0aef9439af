"""Moves the recorder's events to the writer thread."""

from collections.abc import Mapping

from leafwatch.pipeline.recorder import EventRecorder
from leafwatch.storage.store import EventStore
from leafwatch.storage.writer import BatchWriter


class EventSink:
    def __init__(self, recorder: EventRecorder, writer: BatchWriter, store: EventStore) -> None:
        self._recorder = recorder
        self._writer = writer
        self._store = store

    def submit_events(self, *, block: bool = True) -> None:
        """`block` is as in `BatchWriter.put`."""
        batch = self._recorder.pop_batch()
        if batch:
            self._writer.put(batch, block=block)

    def load_state(self) -> Mapping[str, str]:
        """Return all state saved through the recorder, including what had not been written yet."""
        self.submit_events()
        self._writer.flush()
        return self._store.load_state()
