"""Camera disconnections, incomplete frames, and resource use over a long run."""

import statistics
import threading
import time
from contextlib import closing
from typing import NamedTuple

import numpy as np
import psutil

from leafwatch.resizing import rescale
from leafwatch.simulator.plant import draw_plant
from leafwatch.simulator.scene import FRAME_SIZE
from support.conveyor import SPACING_PX, draw_belt
from support.fault_scenarios.reporting import attach_to_failure
from support.harness import StationHarness, render_small_head
from support.polling import wait_until
from support.scenes import DECAYED, HEALTHY, MAGNESIUM

BELT_STEP_PX = 25  # per exposure
MAX_RECOVERY_S = 5
MAX_MEMORY_GROWTH = 1.05


def inject_camera_fault(harness, camera, register, extra_duration_s):
    """Set `register` until the station raises an alert. Return the frames inspected meanwhile and the recovery time."""
    previous_fault_count = harness.get_alert_states("camera").count("raised")
    camera[register] = 1
    time.sleep(0.4)  # complete frames may still be queued
    frame_count = harness.get_status().frames
    wait_until(lambda: harness.get_alert_states("camera").count("raised") > previous_fault_count)
    time.sleep(extra_duration_s)
    inspected_count = harness.get_status().frames - frame_count
    camera[register] = 0
    start_s = time.monotonic()
    wait_until(lambda: harness.get_status().frames > frame_count)
    return inspected_count, time.monotonic() - start_s


def run_camera_faults(directory, disconnect_count):
    incomplete_period_count = 1 + disconnect_count // 20
    registers = ["Unplugged"] * disconnect_count + ["DeliverIncomplete"] * incomplete_period_count
    inspected_during_faults = 0
    recovery_times_s = []
    with StationHarness(directory) as harness:
        camera, source = harness.add_camera([render_small_head()])
        camera["AcquisitionFrameRate"] = 10
        harness.configure(source)
        harness.start()
        wait_until(lambda: harness.subscriber.get_events("plant"))
        for index, register in enumerate(registers):
            inspected_count, recovery_s = inject_camera_fault(harness, camera, register, index % 7 / 5)
            inspected_during_faults += inspected_count
            recovery_times_s.append(recovery_s)
        harness.stop()

    alert_states = harness.get_alert_states("camera")
    summary = (
        f"{disconnect_count} disconnections and {incomplete_period_count} periods of incomplete frames: frames again "
        f"within {max(recovery_times_s):.1f} s; {alert_states.count('raised')} alerts, "
        f"{alert_states.count('cleared')} cleared; {inspected_during_faults} incomplete frames inspected"
    )
    with attach_to_failure(summary):
        assert alert_states == ["raised", "cleared"] * len(registers)
        assert max(recovery_times_s) < MAX_RECOVERY_S
        assert inspected_during_faults == 0
        assert len(harness.subscriber.get_events("plant")) == 1, "the stationary plant must be reported once"
    return summary


class ResourceUsage(NamedTuple):
    memory_mb: float
    open_file_count: float
    thread_count: float
    state_file_count: int


def measure_resource_usage(harness, frame_count):
    """Wait until the station has read `frame_count` frames, then take medians over 3 s."""
    while harness.get_status().frames < frame_count:
        harness.subscriber.messages.clear()
        time.sleep(0.2)
    process = psutil.Process(harness.station.process.pid)
    samples = []
    for _ in range(30):
        time.sleep(0.1)
        samples.append((process.memory_info().rss / 1e6, process.num_fds(), process.num_threads()))
    medians = [statistics.median(column) for column in zip(*samples, strict=True)]
    return ResourceUsage(*medians, state_file_count=len(list(harness.state_directory.rglob("*"))))


class EndlessBelt:
    """Pans the camera by `step_px` for each exposure, and wraps around after `length_px`."""

    def __init__(self, camera, length_px, step_px):
        self._stop_requested = threading.Event()
        threading.Thread(target=self._pan_camera, args=(camera, length_px, step_px), daemon=True).start()

    def _pan_camera(self, camera, length_px, step_px):
        while not self._stop_requested.wait(0.005):
            camera["Pan"] = int(camera["Exposures"] * step_px) % length_px

    def close(self):
        self._stop_requested.set()


def run_soak(directory, frame_count, scale=1.0):
    conditions = [HEALTHY, DECAYED, HEALTHY, MAGNESIUM] * 4
    heads = [draw_plant(np.random.default_rng(seed), 300, condition) for seed, condition in enumerate(conditions)]
    belt_length_px = round(len(heads) * SPACING_PX * scale)
    with StationHarness(directory) as harness:
        camera, source = harness.add_camera([rescale(draw_belt(heads), scale)], round(FRAME_SIZE[0] * scale))
        harness.configure(source | {"frame_rate": 80}, evidence={"quota_mb": 50})
        harness.enter_context(closing(EndlessBelt(camera, belt_length_px, BELT_STEP_PX * scale)))
        harness.start()
        early = measure_resource_usage(harness, min(1000, frame_count // 2))
        late = measure_resource_usage(harness, frame_count)
        status = harness.stop()

    units = ("MB", "open files", "threads", "files in the state directory")
    changes = [f"{before:.0f} to {after:.0f} {unit}" for before, after, unit in zip(early, late, units, strict=True)]
    summary = f"{status['frames']:,} frames, {status['plants']:,} plants: {', '.join(changes)}"
    with attach_to_failure(summary):
        assert status["plants"] > 0
        assert late.memory_mb <= MAX_MEMORY_GROWTH * early.memory_mb
        assert late.open_file_count <= early.open_file_count
        assert late.thread_count <= early.thread_count
        assert late.state_file_count <= early.state_file_count
    return summary
