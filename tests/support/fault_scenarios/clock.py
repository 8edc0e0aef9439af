"""Jumps of the wall clock."""

import time

from support.clock_shift import ShiftedClock
from support.fault_scenarios.layout import write_layout
from support.fault_scenarios.reporting import attach_to_failure
from support.harness import StationHarness, render_small_head
from support.polling import wait_until

DAY_S = 86_400
IDLE_S = 2
RETENTION_S = 5


def jump_during_patrol(harness, clock, offset_s, patrol_number):
    """Return the seconds from the jump until the patrol ends, and until its events expire."""
    subscriber = harness.subscriber
    subscriber.send_command({"type": "trigger", "id": patrol_number, "slot": 1})
    wait_until(lambda: len(subscriber.get_events("scene")) == patrol_number)
    clock.set_offset(offset_s)
    start_s = time.monotonic()
    scene_seq = subscriber.get_events("scene")[-1]["seq"]
    wait_until(lambda: len(subscriber.get_events("patrol")) == 2 * patrol_number)
    idle_s = time.monotonic() - start_s
    wait_until(lambda: harness.get_status().oldest_seq > scene_seq)
    return idle_s, time.monotonic() - start_s


def run_clock_jumps(directory, jump_count):
    """Jump to 1970, back, by minus one day, and back. Each patrol must still end after `patrol.idle_s`."""
    clock = ShiftedClock(directory)
    offsets_s = [60 - int(time.time()), 0, -DAY_S, 0][:jump_count]
    idle_times_s = []
    retention_times_s = []
    with StationHarness(directory) as harness:
        _, source = harness.add_camera([render_small_head()], trigger="software")
        patrol = {"layout": write_layout(directory), "idle_s": IDLE_S}
        harness.configure(source, patrol=patrol, storage={"keep_days": RETENTION_S / DAY_S}, alerts={"overdue_h": 1})
        harness.environment |= clock.environment
        harness.start()
        wait_until(lambda: "camera is ready" in harness.station.stderr)
        for patrol_number, offset_s in enumerate(offsets_s, start=1):
            idle_s, retention_s = jump_during_patrol(harness, clock, offset_s, patrol_number)
            idle_times_s.append(idle_s)
            retention_times_s.append(retention_s)
        harness.stop()

    events = harness.subscriber.get_events()
    is_in_order = [event["seq"] for event in events] == list(range(1, len(events) + 1))
    summary = (
        f"{jump_count} jumps, back and forth: {len(events)} events {'in' if is_in_order else 'OUT OF'} order; "
        f"patrols ended after {min(idle_times_s):.1f} to {max(idle_times_s):.1f} s (set: {IDLE_S}), events expired "
        f"after {min(retention_times_s):.1f} to {max(retention_times_s):.1f} s (set: {RETENTION_S}); "
        f"{len(harness.get_alerts())} false alerts"
    )
    with attach_to_failure(summary):
        assert any(event["time"].startswith("1970") for event in events), "the clock shift had no effect"
        assert is_in_order
        assert min(idle_times_s) > IDLE_S - 0.5
        assert max(idle_times_s) < IDLE_S + 2.5
        assert min(retention_times_s) > RETENTION_S - 0.5
        assert max(retention_times_s) < RETENTION_S + 3.5
        assert harness.get_alerts() == []
        assert len(harness.subscriber.get_events("plant")) == jump_count
    return summary
