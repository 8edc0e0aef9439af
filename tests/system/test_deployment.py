"""The installer, the broker's settings and the units, under systemd in a container without a network."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from support.command import parse_json_lines
from support.harness import render_small_head
from support.photocam import PhotoCam
from support.polling import wait_until
from support.systemd_container import SystemdContainer, can_boot

ROOT = Path(__file__).parents[2]
UNIT = "leafwatch@robot-1"
STATION_SETTINGS = """site: farm
station: robot-1
source: {kind: genicam, producer: /srv/shared/photocam.cti, trigger: software, trigger_interval_s: 0.5}
mqtt: {host: 127.0.0.1, ca_file: ca.crt, username: robot-1, password_credential: mqtt}
state_dir: /var/lib/leafwatch/robot-1
"""
UNIT_DROP_IN = """[Service]
LoadCredential=mqtt:/etc/mosquitto/leafwatch/robot-1.password
Environment=PHOTOCAM_DIR=/srv/shared/camera
ReadWritePaths=/srv/shared/camera
StandardOutput=append:/srv/shared/log
WatchdogSec=4
RestartSec=0.2
"""
REPACKAGE_AND_INSTALL = """sha256sum TARGET systemd/* > SHA256SUMS
old=$(readlink /opt/leafwatch)
new=${old%-*}-$(sha256sum < SHA256SUMS | cut -c1-8)
cp -al $old $new
cp --remove-destination systemd/leafwatch@.service $new
./install.sh install"""
WATCHER_SETTINGS = """mqtt: {host: localhost, ca_file: /etc/leafwatch/ca.crt, username: center,
  password_file: /etc/mosquitto/leafwatch/center.password}"""
CENTER_SETTINGS = """mqtt: {host: 127.0.0.1, ca_file: ca.crt, username: center, password_file: center.password}
state_dir: /var/lib/leafwatch-center"""
REQUEST_DELIVERY_STATE = """/opt/leafwatch/bin/python -c 'import httpx
print(httpx.get("http://127.0.0.1:8470/api/delivery", auth=("ann", "a long password")).text)'"""
WATCHER_UNIT = """[Service]
StandardOutput=append:/srv/shared/events
StandardError=append:/srv/shared/watcher-log
ExecStart=/usr/local/bin/leafwatch watch --json --config /root/watch.yaml
"""
STATION_SETTINGS_PATH = "/etc/leafwatch/robot-1.yaml"


@pytest.mark.parametrize("unit_name", ["leafwatch@.service", "leafwatch-center.service"])
def test_unit_is_valid_and_hardened(tmp_path, unit_name):
    unit_path = tmp_path / unit_name.replace("@", "@robot-1")
    unit_path.write_text((ROOT / "systemd" / unit_name).read_text().replace("/opt/leafwatch/bin/leafwatch", "true"))
    for arguments in (["verify", "--recursive-errors=no"], ["security", "--offline=true", "--threshold=30"]):
        completed = subprocess.run(["systemd-analyze", *arguments, unit_path], capture_output=True, text=True)
        assert completed.returncode == 0, completed.stdout + completed.stderr


def build_bundle(output_directory, *options):
    command = [ROOT / "deploy/bundle.sh", "--out", output_directory, *options]
    completed = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHON": sys.executable})
    assert completed.returncode == 0, completed.stderr
    return Path(completed.stdout.strip())


def test_wheels_resolve_for_arm64(tmp_path):
    bundle_path = build_bundle(tmp_path, "--arch", "arm64", "--center")
    listing = subprocess.run(["tar", "-tf", bundle_path], capture_output=True, text=True).stdout
    wheel_names = [name for name in listing.split() if name.endswith(".whl")]
    assert [name for name in wheel_names if not name.endswith(("aarch64.whl", "any.whl"))] == []
    assert sum(name.endswith("aarch64.whl") for name in wheel_names) >= 6


def read_events(container):
    """Return what the watcher has received, without a last line that is still incomplete."""
    complete_lines, _, _ = (container.shared_directory / "events").read_text().rpartition("\n")
    return parse_json_lines(complete_lines)


def wait_for_new_events(container):
    expected_count = len(read_events(container)) + 4
    wait_until(lambda: len(read_events(container)) >= expected_count)


def get_unit_property(container, name):
    return container.run(f"systemctl show --value -p {name} {UNIT}").stdout.strip()


def install_station(container, gentl_producer):
    bundle_path = build_bundle(container.shared_directory, "--center")
    container.run(f"mkdir /root/bundle; tar -xf /srv/shared/{bundle_path.name} -C /root/bundle --strip-components=1")
    installation = container.run("/root/bundle/install.sh install robot-1")
    assert "systemctl enable --now leafwatch@robot-1" in installation.stdout
    shutil.copy(gentl_producer, container.shared_directory)
    PhotoCam(gentl_producer, container.shared_directory / "camera", [render_small_head()])
    (container.shared_directory / "camera/registers").chmod(0o666)
    container.write_file(STATION_SETTINGS_PATH, STATION_SETTINGS)
    container.write_file(f"/etc/systemd/system/{UNIT}.service.d/test.conf", UNIT_DROP_IN)


def start_broker_and_watcher(container):
    container.run("cp /lib/systemd/system/mosquitto.service /etc/systemd/system/; systemctl daemon-reload")
    container.run("/root/bundle/mosquitto/setup.sh 127.0.0.1; /root/bundle/mosquitto/setup.sh 127.0.0.1 robot-1")
    container.run("cp /etc/mosquitto/leafwatch/ca.crt /etc/leafwatch/")
    container.write_file("/root/watch.yaml", WATCHER_SETTINGS)
    container.write_file("/etc/systemd/system/watcher.service", WATCHER_UNIT)
    container.run("systemctl daemon-reload; systemctl start watcher")
    wait_until(lambda: "watching" in container.run("cat /srv/shared/watcher-log", check=False).stdout)


def install_and_start_center(container):
    installation = container.run("/root/bundle/install.sh center")
    assert "systemctl enable --now leafwatch-center" in installation.stdout
    container.run("cp /etc/mosquitto/leafwatch/{ca.crt,center.password} /etc/leafwatch-center/")
    container.run("chmod 640 /etc/leafwatch-center/*")
    container.write_file("/etc/leafwatch-center/center.yaml", CENTER_SETTINGS)
    container.run("echo a long password | leafwatch center user ann --config /etc/leafwatch-center/center.yaml")
    container.run("systemctl enable --now leafwatch-center")


def verify_station_starts_unprivileged(container):
    container.run(f"systemctl enable --now {UNIT}")
    assert get_unit_property(container, "ActiveState") == "active"
    assert container.run(f"ps -o user= -p {get_unit_property(container, 'MainPID')}").stdout == "leafwatch\n"
    wait_for_new_events(container)
    results = parse_json_lines(container.run(f"leafwatch check --json --config {STATION_SETTINGS_PATH}").stdout)
    passed_parts = {result["part"] for result in results if result["state"] == "ok"}
    assert passed_parts >= {"station", "source", "picture", "broker"}


def verify_reload_keeps_the_process(container):
    pid = get_unit_property(container, "MainPID")
    container.run(f"systemctl reload {UNIT}")
    wait_until(lambda: "reloaded" in (container.shared_directory / "log").read_text(), timeout_s=5)
    assert get_unit_property(container, "MainPID") == pid
    assert get_unit_property(container, "NRestarts") == "0"


def verify_watchdog_restarts_with_last_good_settings(container):
    container.write_file(STATION_SETTINGS_PATH, "site: [")
    wait_until(lambda: get_unit_property(container, "StatusText") == "faults: settings")
    container.run(f"kill -STOP {get_unit_property(container, 'MainPID')}")
    wait_until(lambda: get_unit_property(container, "NRestarts") == "1")
    wait_until(lambda: get_unit_property(container, "ActiveState") == "active")
    wait_for_new_events(container)
    container.write_file(STATION_SETTINGS_PATH, STATION_SETTINGS)


def verify_reinstall_changes_nothing(container):
    pid = get_unit_property(container, "MainPID")
    container.run("/root/bundle/install.sh install robot-1")
    assert get_unit_property(container, "MainPID") == pid
    assert container.run(f"cat {STATION_SETTINGS_PATH}").stdout == STATION_SETTINGS


def install_modified_release(container, sed_expression):
    """Edit the unit and install the result as a new release. Its libraries are hard-linked, to save time."""
    command = f"cd /root/bundle; sed -i '{sed_expression}' systemd/leafwatch@.service; {REPACKAGE_AND_INSTALL}"
    return container.run(command, check=False)


def verify_upgrade_and_rollback(container):
    first_release_path = container.run("readlink /opt/leafwatch").stdout
    first_pid = get_unit_property(container, "MainPID")
    assert install_modified_release(container, "s/^Description=.*/Description=second/").returncode == 0
    assert get_unit_property(container, "Description") == "second"
    assert get_unit_property(container, "MainPID") != first_pid

    failed_upgrade = install_modified_release(container, "s/ --stay/ --no-such-option/")
    assert "the previous release was restored" in failed_upgrade.stderr
    assert get_unit_property(container, "Description") == "second"
    assert get_unit_property(container, "ActiveState") == "active"

    container.run("/opt/leafwatch/install.sh rollback")
    assert container.run("readlink /opt/leafwatch").stdout == first_release_path
    assert get_unit_property(container, "ActiveState") == "active"
    wait_for_new_events(container)


def verify_center_stored_all_events(container):
    event_count = len(read_events(container))
    wait_until(lambda: json.loads(container.run(REQUEST_DELIVERY_STATE).stdout)["events"] >= event_count)


def verify_removal_keeps_data(container):
    container.run("/opt/leafwatch/install.sh remove")
    assert get_unit_property(container, "ActiveState") == "inactive"
    container.run("test ! -e /etc/systemd/system/leafwatch-center.service")
    container.run("test ! -e /opt/leafwatch")
    container.run("test -s /var/lib/leafwatch-center/center.sqlite")
    container.run("test -s /var/lib/leafwatch/robot-1/outbox.sqlite")
    container.run(f"test -s {STATION_SETTINGS_PATH}")


def verify_events_form_one_sequence(container):
    events = read_events(container)
    assert len({event["stream"] for event in events}) == 1
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))


def verify_password_is_not_in_logs_or_state(container):
    password = container.run("cat /etc/mosquitto/leafwatch/robot-1.password").stdout.strip()
    search = container.run(f"grep -r {password} /srv/shared/{{log,events}} /var/lib/leafwatch", check=False)
    assert search.returncode == 1


@pytest.mark.skipif(not can_boot(), reason="booting systemd requires root and a writable cgroup")
def test_deployment_lifecycle(tmp_path, gentl_producer):
    """One test, because each step starts from the state that the previous one left."""
    with closing(SystemdContainer(tmp_path)) as container:
        install_station(container, gentl_producer)
        start_broker_and_watcher(container)
        install_and_start_center(container)
        verify_station_starts_unprivileged(container)
        verify_reload_keeps_the_process(container)
        verify_watchdog_restarts_with_last_good_settings(container)
        verify_reinstall_changes_nothing(container)
        verify_upgrade_and_rollback(container)
        verify_center_stored_all_events(container)
        verify_removal_keeps_data(container)
        verify_events_form_one_sequence(container)
        verify_password_is_not_in_logs_or_state(container)
