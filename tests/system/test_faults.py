"""The short forms of the rows of benchmarks/faults.py. The assertions are in the scenarios."""

import pytest

from support.fault_scenarios import camera, clock, connections, crashes, malformed_input, network, storage
from support.loop_disk import can_mount

requires_loop_disk = pytest.mark.skipif(not can_mount(), reason="mounting a loop disk requires root and loop devices")


def test_sigkill_loses_no_event(tmp_path):
    crashes.run_kills(tmp_path, kill_count=4)


@requires_loop_disk
def test_power_cut_and_restored_backups_reuse_no_sequence_number(tmp_path):
    crashes.run_power_cuts(tmp_path, cut_count=1)


def test_station_reconnects_after_broker_faults(tmp_path):
    network.run_broker_faults(tmp_path, restart_count=2)


def test_backlog_arrives_completely_and_an_alert_overtakes_it(tmp_path):
    network.run_backlog(tmp_path, event_count=20_000, min_events_per_s=0)  # only the benchmark checks throughput


def test_station_recovers_from_camera_faults(tmp_path):
    camera.run_camera_faults(tmp_path, disconnect_count=1)


def test_resource_usage_does_not_grow(tmp_path):
    camera.run_soak(tmp_path, frame_count=600, scale=0.5)


@requires_loop_disk
def test_sorting_continues_with_a_full_disk_and_a_corrupt_outbox(tmp_path):
    storage.run_disk_faults(tmp_path, heads_per_phase=6)


def test_timers_ignore_clock_jumps(tmp_path):
    clock.run_clock_jumps(tmp_path, jump_count=2)


def test_station_survives_malformed_input(tmp_path):
    malformed_input.run_malformed_input(tmp_path, round_count=8)


def test_station_contacts_only_its_brokers(tmp_path):
    connections.run_connection_trace(tmp_path, duration_s=1)
