"""Print the fault table of docs/performance.md. Requires root.

PYTHONPATH=tests python benchmarks/faults.py [ROW...]
"""

import argparse
import sys
import traceback
from pathlib import Path
from tempfile import TemporaryDirectory

from support.fault_scenarios import camera, clock, connections, crashes, malformed_input, network, reloading, storage

# Row name: title, scenario, size.
ROWS = {
    "kills": ("200 `kill -9` at random moments", crashes.run_kills, 200),
    "power_cuts": ("Power cuts; the state restored from an old copy", crashes.run_power_cuts, 30),
    "broker_faults": ("50 broker restarts; a silent network cut; an access-list denial", network.run_broker_faults, 50),
    "backlog": ("1,000,000 events made offline", network.run_backlog, 1_000_000),
    "camera_faults": ("100 camera disconnections; incomplete frames", camera.run_camera_faults, 100),
    "disk_faults": ("Full disk; corrupt outbox", storage.run_disk_faults, 300),
    "clock_jumps": ("Clock set back a day, or to 1970", clock.run_clock_jumps, 4),
    "malformed_input": (
        "1,000 malformed settings files, commands and positions",
        malformed_input.run_malformed_input,
        1000,
    ),
    "soak": ("100,000 frames", camera.run_soak, 100_000),
    "connections": ("A whole run under a connection trace", connections.run_connection_trace, 60),
    "reloads": ("60 edits under a line of 300 heads a minute", reloading.run_reloads, 20),
}


def describe_failure(error):
    """Return the failed assertion's source line, followed by the measurements that the scenario attached."""
    source_line = traceback.extract_tb(error.__traceback__)[-1].line
    return "; ".join([f"failed `{source_line}`", *getattr(error, "__notes__", ())])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", choices=ROWS, metavar="ROW", help=f"of: {', '.join(ROWS)}. Default: all")
    row_names = parser.parse_args().rows or ROWS
    exit_status = 0
    print("| Fault | Holds | Measured |\n|---|---|---|", flush=True)
    for name in row_names:
        title, run_scenario, size = ROWS[name]
        try:
            with TemporaryDirectory() as directory:
                summary = run_scenario(Path(directory), size)
        except AssertionError as error:
            traceback.print_exc()
            print(f"| {title} | NO | {describe_failure(error)} |", flush=True)
            exit_status = 1
        else:
            print(f"| {title} | yes | {summary} |", flush=True)
    return exit_status


if __name__ == "__main__":
    sys.exit(main())
