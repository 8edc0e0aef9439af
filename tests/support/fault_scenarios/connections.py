"""Traces a whole run with strace, to verify that the station contacts only the brokers in its settings."""

import re
import time

import psutil

from support.command import EXIT_TIMEOUT_S, LEAFWATCH_EXECUTABLE
from support.fault_scenarios.layout import write_layout
from support.fault_scenarios.reporting import attach_to_failure
from support.harness import StationHarness, render_small_head
from support.mosquitto import Mosquitto
from support.polling import wait_until

TRACED_CALLS = "trace=connect,sendto,sendmsg,sendmmsg,getsockname"


def parse_contacted_addresses(trace):
    """Exclude the station's own sockets: paho wakes its network thread through a loopback connection."""
    own_addresses = set()
    contacted_addresses = set()
    for line in trace.splitlines():
        addresses = own_addresses if "getsockname" in line else contacted_addresses
        for port, host in re.findall(r'sin6?_port=htons\((\d+)\).*?"([^"]+)"', line):
            addresses.add((host, int(port)))
    return contacted_addresses - own_addresses


def run_connection_trace(directory, duration_s):
    trace_path = directory / "trace"
    with StationHarness(directory) as harness:
        position_broker = Mosquitto(directory).start()
        harness.callback(position_broker.stop)
        _, source = harness.add_camera([render_small_head()], trigger="software", trigger_interval_s=0.2)
        position = {"topic": "position", "mqtt": {"port": position_broker.port}}
        patrol = {"layout": write_layout(directory), "position": position}
        harness.configure(source, patrol=patrol, mm_per_px=0.5)
        harness.start(("strace", "-f", "--seccomp-bpf", "-e", TRACED_CALLS, "-o", trace_path, LEAFWATCH_EXECUTABLE))
        (station_process,) = psutil.Process(harness.station.process.pid).children()
        harness.callback(lambda: station_process.is_running() and station_process.kill())
        harness.configure(source, patrol=patrol, mm_per_px=0.6, models={"threads": 1})
        wait_until(lambda: "reloaded" in harness.station.stderr)
        time.sleep(duration_s)
        station_process.terminate()
        assert harness.station.process.wait(EXIT_TIMEOUT_S) == 0

    contacted_addresses = parse_contacted_addresses(trace_path.read_text())
    broker_addresses = {("127.0.0.1", broker.port) for broker in (harness.broker, position_broker)}
    other_addresses = sorted(contacted_addresses - broker_addresses)
    summary = (
        f"start, reload, {len(harness.subscriber.get_events())} events and stop: "
        f"its {len(broker_addresses & contacted_addresses)} brokers, and {len(other_addresses)} other addresses"
    )
    with attach_to_failure(summary):
        assert other_addresses == [], other_addresses
        assert broker_addresses <= contacted_addresses
    return summary
