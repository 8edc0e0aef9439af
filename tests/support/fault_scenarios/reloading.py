"""Edits to the settings, the light profile and a model while a sorting line runs."""

import time
from contextlib import closing
from threading import Event, Thread

import onnx

from leafwatch.inference.model_set import STARTER_MODELS_DIRECTORY
from leafwatch.settings.loader import load_settings
from leafwatch.sorting.simulated_plc import SimulatedPlc
from support.fault_scenarios.reporting import attach_to_failure
from support.harness import StationHarness
from support.mosquitto import find_free_port
from support.polling import wait_until
from support.scenes import HEALTHY, render_scene

HEAD_INTERVAL_S = 0.2
MAX_RELOAD_S = 2


def serialize_model_variant(task, name="another"):
    """Return the starter model for `task`, with a hash that depends on `name`."""
    model = onnx.load(STARTER_MODELS_DIRECTORY / f"{task}.onnx")
    model.doc_string = name
    return model.SerializeToString()


def measure_reload_time(harness, apply_edit, round_number):
    """Return the seconds from saving the edit until a published status has a new hash."""

    def get_active_hashes():
        status = harness.subscriber.get_statuses()[-1]
        return status["settings_sha256"], status["models_sha256"]

    previous_hashes = get_active_hashes()
    apply_edit(round_number)
    start_s = time.monotonic()
    wait_until(lambda: get_active_hashes() != previous_hashes)
    return time.monotonic() - start_s


def announce_heads(plc, stop_requested):
    while not stop_requested.wait(HEAD_INTERVAL_S):
        plc.announce_head()


def run_reloads(directory, round_count):
    """Healthy heads pass throughout, with the default `deadline_ms` and `most_lag_ms`."""
    model_path = directory / "models/mine.onnx"
    model_path.parent.mkdir()
    profile_path = directory / "calibration/lights/ring.yaml"
    profile_path.parent.mkdir(parents=True)
    profile_path.write_text("gain_db: 0")
    settings = {
        "line": {"modbus": {"host": "127.0.0.1", "port": find_free_port()}},
        "light": {"profile": "ring"},
        "models": {"dir": "models"},
    }
    sorted_heads = []
    stop_requested = Event()
    with StationHarness(directory) as harness:
        _, source = harness.add_camera([render_scene(HEALTHY).image], trigger="software")
        harness.configure(source, **settings)
        harness.start()
        plc = harness.enter_context(closing(SimulatedPlc(load_settings(harness.settings).line, sorted_heads.append)))
        wait_until(lambda: plc.is_ready)
        harness.callback(stop_requested.set)
        Thread(target=announce_heads, args=(plc, stop_requested), daemon=True).start()
        edits = {
            "settings": lambda number: harness.configure(source, mm_per_px=number, **settings),
            "light profile": lambda number: profile_path.write_text(f"gain_db: {number / 10}"),
            "model": lambda number: model_path.write_bytes(serialize_model_variant("classify", str(number))),
        }
        max_reload_s = dict.fromkeys(edits, 0.0)
        for round_number in range(1, round_count + 1):
            for name, apply_edit in edits.items():
                reload_s = measure_reload_time(harness, apply_edit, round_number)
                max_reload_s[name] = max(max_reload_s[name], reload_s)
                time.sleep(0.5)
        stop_requested.set()
        time.sleep(1)  # the last head is still in transit
        harness.stop()

    sequence = harness.check_sequence()
    passed_count = sum(head.passed for head in sorted_heads)
    reload_times = ", ".join(f"{seconds:.1f} s ({name})" for name, seconds in max_reload_s.items())
    summary = f"in effect within {reload_times}; {passed_count} of {len(sorted_heads)} healthy heads passed; {sequence}"
    with attach_to_failure(summary):
        assert sequence.gaps == []
        assert len(harness.subscriber.get_events("scene")) == len(sorted_heads)
        for name, reload_s in max_reload_s.items():
            assert reload_s < MAX_RELOAD_S, name
    return summary
