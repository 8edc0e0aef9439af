"""Splitting a period into day, hour and minute buckets."""

from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from leafwatch_center.repositories.event_counts import split_period


@given(st.integers(0, 10_000), st.integers(1, 10_000))
def test_bucket_ranges_are_aligned_and_cover_the_period_exactly(start_minute, duration_minutes):
    start_s = 60 * start_minute
    end_s = start_s + 60 * duration_minutes
    ranges = list(split_period(start_s, end_s))
    assert len(ranges) <= 5
    assert ranges[0].start_s == start_s
    assert ranges[-1].end_s == end_s
    for earlier, later in pairwise(ranges):
        assert earlier.end_s == later.start_s
    for bucket_range in ranges:
        assert bucket_range.start_s % bucket_range.bucket_size_s == 0
        assert bucket_range.end_s % bucket_range.bucket_size_s == 0
