"""A full disk and a corrupt outbox on a sorting line."""

import random
from contextlib import closing

from leafwatch.settings.loader import load_settings
from leafwatch.sorting.simulated_plc import SimulatedPlc
from support.fault_scenarios.reporting import attach_to_failure
from support.harness import StationHarness, render_small_head
from support.mosquitto import find_free_port
from support.polling import wait_until
from support.scenes import DECAYED


def is_sorted_correctly(head, index):
    """The camera alternates between a healthy and a decayed head."""
    is_healthy = index % 2 == 0
    return head.passed == is_healthy and head.cause in (None, "finding")


def run_disk_faults(directory, heads_per_phase):
    sorted_heads = []
    with StationHarness(directory) as harness:
        disk = harness.add_disk(24)
        _, source = harness.add_camera([render_small_head(), render_small_head(DECAYED)], trigger="software")
        line = {"modbus": {"host": "127.0.0.1", "port": find_free_port()}, "deadline_ms": 1000, "most_lag_ms": 300}
        harness.configure(source, line=line)
        plc = harness.enter_context(closing(SimulatedPlc(load_settings(harness.settings).line, sorted_heads.append)))

        def sort_heads():
            for _ in range(heads_per_phase):
                wait_until(lambda: plc.is_ready)
                head = plc.announce_head()
                wait_until(lambda head=head: head in sorted_heads)
            expected_ids = {str(head.id) for head in sorted_heads}
            wait_until(
                lambda: expected_ids <= {scene["trigger_id"] for scene in harness.subscriber.get_events("scene")}
            )

        def wait_for_faults(*conditions):
            wait_until(lambda: set(harness.get_status().faults) == set(conditions))

        harness.start()
        sort_heads()
        disk.fill()
        sort_heads()
        wait_until(lambda: harness.get_alerts("storage_low"))
        wait_until(lambda: harness.get_alerts("storage_failed"))
        harness.kill()
        disk.fill()
        harness.start()
        disk.fill()
        sort_heads()
        disk.empty()
        wait_for_faults()
        harness.stop()

        outbox_path = harness.state_directory / "outbox.sqlite"
        corrupt_content = random.Random(3).randbytes(outbox_path.stat().st_size)
        outbox_path.write_bytes(corrupt_content)
        harness.start()
        sort_heads()
        wait_for_faults("damaged_outbox")
        harness.stop()
        preserved_contents = [path.read_bytes() for path in harness.state_directory.glob("outbox-damaged-*.sqlite")]

    is_corrupt_file_preserved = preserved_contents == [corrupt_content]
    correct_count = sum(is_sorted_correctly(head, index) for index, head in enumerate(sorted_heads))
    conditions = dict.fromkeys(f"`{alert['condition']}`" for alert in harness.get_alerts())
    sequence = harness.check_sequence()
    summary = (
        f"{correct_count} of {len(sorted_heads)} heads sorted correctly, also after a restart on the full disk; "
        f"{sequence}; alerts: {', '.join(conditions)}; "
        f"the corrupt file is {'kept' if is_corrupt_file_preserved else 'LOST'}"
    )
    with attach_to_failure(summary):
        assert is_corrupt_file_preserved
        assert correct_count == len(sorted_heads)
        assert sequence.gaps == []
        assert sequence.reused_numbers == []
    return summary
