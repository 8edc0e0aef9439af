"""Checks the sequence numbers of received events."""

from collections import defaultdict


class SequenceChecker:
    """`gaps` and `reused_numbers` list (stream, seq) pairs. A redelivered event, with the same id, is neither."""

    def __init__(self, events):
        self._event_ids = defaultdict(set)
        for event in events:
            self._event_ids[event["stream"], event["seq"]].add(event["id"])
        self.last_seq_by_stream = dict(sorted(self._event_ids))

    @property
    def gaps(self):
        return [
            (stream, seq)
            for stream, last_seq in self.last_seq_by_stream.items()
            for seq in range(1, last_seq + 1)
            if (stream, seq) not in self._event_ids
        ]

    @property
    def reused_numbers(self):
        return [stream_and_seq for stream_and_seq, ids in self._event_ids.items() if len(ids) > 1]

    def __str__(self):
        stream_count = len(self.last_seq_by_stream)
        streams = "1 stream" if stream_count == 1 else f"{stream_count} streams"
        return (
            f"{len(self._event_ids):,} events in {streams}, {len(self.gaps)} gaps, "
            f"{len(self.reused_numbers)} numbers used twice"
        )
