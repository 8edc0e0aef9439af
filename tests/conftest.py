import os
from pathlib import Path

import pytest
from hypothesis import settings

from leafwatch import Inspector
from support.command import BackgroundCommand
from support.harness import StationHarness
from support.mosquitto import Mosquitto, Subscriber
from support.photocam import PhotoCam, build_producer
from support.scenes import DECAYED, HEALTHY, MAGNESIUM, render_scene, save_image

MAX_HUB_TIMEOUT_S = 24 * 3600

pytest.register_assert_rewrite("support.fault_scenarios")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_configure():
    """Cap HF_HUB_ETAG_TIMEOUT. Some mirrors set it above 24 days, with which the hub's client cannot connect."""
    timeout_s = os.environ.get("HF_HUB_ETAG_TIMEOUT")
    if timeout_s:
        os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(timeout_s), MAX_HUB_TIMEOUT_S))


def pytest_collection_modifyitems(items):
    """Schedule the slowest files first, so that the parallel workers finish at about the same time."""

    def get_priority(item):
        group, *directories = item.path.relative_to(Path(__file__).parent).parts
        return group == "unit", "train" not in directories, group != "system"

    items.sort(key=get_priority)


@pytest.fixture(scope="session", autouse=True)
def _isolate_state_home(tmp_path_factory):
    """Keep the stations' last good settings out of the user's home directory."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state-home"))


@pytest.fixture(scope="session")
def dataset_root():
    """The directory of the public datasets, which are not in the repository."""
    directory = os.environ.get("LEAFWATCH_DATA")
    if not directory:
        pytest.skip("set LEAFWATCH_DATA to the directory of the public datasets")
    return Path(directory).absolute()


@pytest.fixture(scope="session")
def inspector():
    return Inspector()


@pytest.fixture(scope="session")
def head_images():
    """One healthy head, one with magnesium deficiency and one decayed."""
    return [render_scene(condition, seed=seed).image for seed, condition in enumerate([HEALTHY, MAGNESIUM, DECAYED])]


@pytest.fixture
def head_image_directory(tmp_path, head_images):
    for name, image in zip(["1-healthy", "2-magnesium", "3-decayed"], head_images, strict=True):
        save_image(image, tmp_path / "images" / f"{name}.jpg", quality=95)
    return tmp_path / "images"


@pytest.fixture(scope="session")
def gentl_producer(tmp_path_factory):
    return build_producer(tmp_path_factory.mktemp("producer"))


@pytest.fixture
def make_camera(gentl_producer, tmp_path, monkeypatch):
    monkeypatch.setenv("PHOTOCAM_DIR", str(tmp_path / "camera"))
    return lambda images, width=None: PhotoCam(gentl_producer, tmp_path / "camera", images, width)


@pytest.fixture
def make_broker(tmp_path, request):
    def create_broker(*arguments):
        broker = Mosquitto(tmp_path, *arguments)
        request.addfinalizer(broker.stop)
        return broker

    return create_broker


@pytest.fixture
def broker(make_broker):
    return make_broker().start()


@pytest.fixture
def make_subscriber(request):
    def create_subscriber(broker, **options):
        subscriber = Subscriber(broker.port, **options)
        request.addfinalizer(subscriber.close)
        return subscriber

    return create_subscriber


@pytest.fixture
def subscriber(broker, make_subscriber):
    return make_subscriber(broker)


@pytest.fixture
def start_command(tmp_path, request):
    def start_in_background(*arguments, **options):
        command = BackgroundCommand(tmp_path, *arguments, **options)

        def kill_and_print_log():
            command.close()
            print(command.stderr)

        request.addfinalizer(kill_and_print_log)
        return command

    return start_in_background


@pytest.fixture
def harness(tmp_path, monkeypatch):
    monkeypatch.setenv("PHOTOCAM_DIR", str(tmp_path / "camera"))
    with StationHarness(tmp_path) as harness:
        yield harness
        if harness.station:
            print(harness.station.stderr)
