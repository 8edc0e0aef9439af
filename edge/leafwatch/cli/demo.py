"""`leafwatch demo`: a station, a broker and the control center on loopback, with temporary state."""

import logging
import os
import sys
import time
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import entry_points
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread, Timer

from rich.console import Console

from leafwatch.cli.demo_broker import LOOPBACK_ADDRESS, find_free_port, run_embedded_broker
from leafwatch.cli.demo_robot import MM_PER_PX, POSITION_TOPIC, SimulatedRobot, build_demo_layout
from leafwatch.cli.plc import send_heads
from leafwatch.cli.run import run_station
from leafwatch.cli.watch import MessagePrinter, subscribe_to_stations
from leafwatch.errors import SettingsError, require_extra
from leafwatch.messages.events import build_station_topic
from leafwatch.mqtt.client import create_client
from leafwatch.settings.line import Grade, LineSettings, ModbusSettings
from leafwatch.settings.loader import StationConfig
from leafwatch.settings.mqtt import MqttSettings
from leafwatch.settings.patrol import PatrolSettings, PositionSettings
from leafwatch.settings.schema import EvidenceSettings, FolderSettings, SimulatorSettings, StationSettings
from leafwatch.signals import install_signal_handlers

OFFLINE_STATUS_TIMEOUT_S = 3
OFFLINE_STATUS_POLL_INTERVAL_S = 0.02
HEADS_PER_MINUTE = 60

log = logging.getLogger(__name__)


def run_demo(image_directory: Path | None, duration_s: float | None, is_sorting: bool, web_port: int | None) -> int:
    """Return the station's exit status."""
    stop = install_signal_handlers()
    printer = MessagePrinter(as_json=False, stop=stop)
    with run_embedded_broker() as broker_port, TemporaryDirectory(prefix="leafwatch-demo-") as state_directory:
        settings = _build_settings(image_directory, is_sorting, broker_port, Path(state_directory))
        with subscribe_to_stations(settings.mqtt, printer), _run_center(settings, web_port) as center_url:
            if duration_s is not None:
                timer = Timer(duration_s, stop.set)
                timer.daemon = True
                timer.start()
            if is_sorting:
                exit_status = _run_sorting_line(settings, stop)
            elif image_directory:
                exit_status = run_station(StationConfig(settings), stop)
            else:
                exit_status = _run_patrol(settings, stop)
            _wait_for_offline_status(printer)
            is_interactive = web_port is not None or sys.stdout.isatty()
            if center_url and is_interactive:  # keep serving the web page after the last image
                stop.wait()
    return exit_status


def _build_settings(
    image_directory: Path | None, is_sorting: bool, broker_port: int, state_directory: Path
) -> StationSettings:
    source: FolderSettings | SimulatorSettings = SimulatorSettings(layout="head")
    if image_directory:
        source = FolderSettings(path=image_directory, interval_s=0.2)
    return StationSettings(
        site="demo",
        station="line-1" if is_sorting else "robot-1",
        source=source,
        mqtt=MqttSettings(host=LOOPBACK_ADDRESS, port=broker_port, version="3.1.1"),  # amqtt does not support MQTT 5
        state_dir=state_directory,
        evidence=EvidenceSettings(healthy_share=1),
        calibration_dir=state_directory,  # a farm's baselines would make every simulated plant unsure
    )


@contextmanager
def _run_center(settings: StationSettings, web_port: int | None) -> Iterator[str | None]:
    """Yield the control center's URL, or None if the 'center' extra is missing and no `web_port` was requested."""
    try:
        with require_extra("center"):
            demo_center = entry_points(group="leafwatch.demo")["center"].load()
    except SettingsError as error:
        if web_port is not None:
            raise
        log.info("no control center is shown: %s", error)
        yield None
        return
    with demo_center(settings.mqtt, settings.state_dir / "center", web_port or 0) as url:
        log.info("the control center is at %s", url)
        if not sys.stdout.isatty():
            yield url
            return
        # Without a display, `webbrowser` would start a text browser in this terminal.
        if os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
            Thread(target=webbrowser.open, args=(url,), daemon=True).start()
        with Console().status(f"The control center is at {url} and Ctrl-C ends the demo"):
            yield url


def _wait_for_offline_status(printer: MessagePrinter) -> None:
    """The offline status is the station's last message, so all its events have been printed by then."""
    deadline_s = time.monotonic() + OFFLINE_STATUS_TIMEOUT_S
    while "offline" not in printer.states.values() and time.monotonic() < deadline_s:
        time.sleep(OFFLINE_STATUS_POLL_INTERVAL_S)


def _run_patrol(settings: StationSettings, stop: Event) -> int:
    layout_path = settings.state_dir / "layout.yaml"
    layout_path.touch()  # the settings require an existing file, but `StationConfig` gets the layout directly
    patrol = PatrolSettings(layout=layout_path, position=PositionSettings(topic=(POSITION_TOPIC,)))
    overrides = {"patrol": patrol, "mm_per_px": MM_PER_PX, "source": SimulatorSettings(layout="raft")}
    config = StationConfig(settings.model_copy(update=overrides), layout=build_demo_layout())
    client = create_client(settings.mqtt)
    client.connect(*settings.mqtt.address)
    client.loop_start()
    try:
        robot = SimulatedRobot(client.publish, build_station_topic(settings.site, settings.station, "command"))
        return run_station(config, stop, robot)
    finally:
        client.disconnect()
        client.loop_stop()


def _run_sorting_line(settings: StationSettings, stop: Event) -> int:
    line = LineSettings(
        modbus=ModbusSettings(host=LOOPBACK_ADDRESS, port=find_free_port()),
        grades=(Grade(name="A"), Grade(name="B", allow=("yellow", "broken"), most_affected_share=0.1)),
        unsure_grade="recheck",
    )
    stop_plc = Event()
    plc_thread = Thread(target=send_heads, args=(line, stop_plc, None, HEADS_PER_MINUTE), name="plc")
    plc_thread.start()
    try:
        return run_station(StationConfig(settings.model_copy(update={"line": line})), stop)
    finally:
        stop_plc.set()
        plc_thread.join()
