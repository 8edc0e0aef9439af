"""A center database from commit e9caee9 gives the API responses that it gave then."""

import shutil
from contextlib import ExitStack, closing
from datetime import datetime

import httpx
import pytest
import yaml

from support.center import wait_for_center_url
from support.clock_shift import ShiftedClock
from support.command import BackgroundCommand
from support.mosquitto import Mosquitto
from support.stored_fixtures import FIXTURE_DIRECTORY, find_differences, load_fixture_json

RECORDING = load_fixture_json("center/responses.json")


@pytest.fixture(scope="module")
def api_url(tmp_path_factory):
    """Run the center at the time of the recording, when neither the login nor the images had expired."""
    directory = tmp_path_factory.mktemp("center")
    shutil.copy(FIXTURE_DIRECTORY / "center/center.sqlite", directory)
    clock = ShiftedClock(directory)
    clock.set_time(datetime.fromisoformat(RECORDING["time"]))
    broker = Mosquitto(directory).start()
    settings = {"mqtt": {"port": broker.port}, "state_dir": ".", "web": {"port": 0}, "timezone": "UTC"}
    settings_path = directory / "center.yaml"
    settings_path.write_text(yaml.safe_dump(settings))
    command = BackgroundCommand(directory, "center", "--config", settings_path, env=clock.environment)
    with closing(command), ExitStack() as cleanup:
        cleanup.callback(broker.stop)
        yield f"{wait_for_center_url(command)}/api/"


@pytest.fixture(scope="module")
def client(api_url):
    with httpx.Client(base_url=api_url, cookies=RECORDING["cookies"], timeout=60) as client:
        yield client


@pytest.mark.parametrize("path", RECORDING["responses"])
def test_response_is_unchanged(client, path):
    response = client.get(path).raise_for_status()
    actual = response.text if ".csv" in path else response.json()
    assert find_differences(actual, RECORDING["responses"][path]) == []


def test_stored_image_is_served(client):
    assert client.get("pictures/1").raise_for_status().content.startswith(b"\xff\xd8")


def test_stored_password_is_required_and_accepted(api_url):
    login = RECORDING["login"]
    assert httpx.get(f"{api_url}stations").status_code == 401
    assert httpx.get(f"{api_url}stations", auth=(login["name"], login["password"])).status_code == 200
