"""Starts and stops the center's ingestion, maintenance and web threads."""

import gc
import logging
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Event, Thread

import uvicorn

from leafwatch.errors import LeafwatchError, SettingsError
from leafwatch.settings.mqtt import MqttSettings
from leafwatch.systemd import SystemdNotifier
from leafwatch_center.database.connection import Database
from leafwatch_center.ingestion.subscriber import MqttSubscriber
from leafwatch_center.maintenance import MaintenanceWorker
from leafwatch_center.notifications.webhook import WebhookNotifier
from leafwatch_center.settings import CenterSettings, WebSettings, is_loopback
from leafwatch_center.users import list_user_names
from leafwatch_center.web.app import create_app
from leafwatch_center.web.context import AppState

STALL_TIMEOUT_S = 120
SHUTDOWN_TIMEOUT_S = 5
SUBSCRIBE_TIMEOUT_S = 10
HEALTH_CHECK_INTERVAL_S = 0.2
GC_THRESHOLD = 50_000  # high enough that a batch of messages is freed before the garbage collector scans it

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunningCenter:
    url: str
    subscriber: MqttSubscriber
    threads: list[Thread]


@contextmanager
def start_center(settings: CenterSettings) -> Iterator[RunningCenter]:
    """Run the center's threads until the context exits."""
    with ExitStack() as teardown:
        database = teardown.enter_context(closing(Database(settings.database_url)))
        _require_user_if_public(settings.web, database)
        subscriber = MqttSubscriber(settings.mqtt, database)
        notifier = WebhookNotifier(settings.webhook, database)
        maintenance = MaintenanceWorker(settings, database, notifier)

        def get_component_errors() -> dict[str, str | None]:
            # The keys are the values of the `part` label of the `leafwatch_center_ok` metric.
            return {"intake": subscriber.error_message, "webhook": notifier.error_message}

        server = _create_server(AppState(settings, database, get_component_errors))
        server_socket = teardown.enter_context(_bind_socket(settings.web))
        stop_event = Event()
        targets: dict[str, Callable[[], None]] = {
            "ingestion": lambda: subscriber.run(stop_event),
            "maintenance": lambda: maintenance.run(stop_event),
            "web": lambda: server.run([server_socket]),
        }
        threads = [Thread(target=target, name=name, daemon=True) for name, target in targets.items()]
        for thread in threads:
            thread.start()
            teardown.callback(thread.join, SHUTDOWN_TIMEOUT_S)
        teardown.callback(setattr, server, "should_exit", True)
        teardown.callback(stop_event.set)
        port = server_socket.getsockname()[1]
        yield RunningCenter(_format_url(settings.web, port), subscriber, threads)


def serve_until_stopped(settings: CenterSettings, stop_event: Event) -> None:
    """Run the center, and notify the systemd watchdog for as long as ingestion makes progress."""
    systemd = SystemdNotifier()
    gc.set_threshold(GC_THRESHOLD)
    with start_center(settings) as center:
        log.info("the control center is at %s", center.url)
        if not (is_loopback(settings.web.host) or settings.web.cert_file):
            log.warning("web.cert_file is not set, so passwords are sent to %s unencrypted", settings.web.host)
        while not stop_event.is_set():
            for thread in center.threads:
                if not thread.is_alive():
                    raise LeafwatchError(f"the center's {thread.name} thread exited unexpectedly")
            if time.monotonic() - center.subscriber.last_iteration_s < STALL_TIMEOUT_S:
                systemd.notify_alive(center.subscriber.error_message or "listening")
            stop_event.wait(HEALTH_CHECK_INTERVAL_S)
        systemd.notify_stopping()


@contextmanager
def demo_center(mqtt: MqttSettings, state_dir: Path, port: int) -> Iterator[str]:
    """Entry point for `leafwatch demo`. Yields the center's URL."""
    settings = CenterSettings(mqtt=mqtt, state_dir=state_dir, web=WebSettings(port=port))
    with start_center(settings) as center:
        center.subscriber.subscribed.wait(SUBSCRIBE_TIMEOUT_S)
        yield center.url


def _require_user_if_public(web: WebSettings, database: Database) -> None:
    with database.connect() as connection:
        if web.is_public and not list_user_names(connection):
            raise SettingsError(
                "web.host or web.names is not loopback, so the center needs a login; "
                "add a user with `leafwatch center user NAME`"
            )


def _create_server(app_state: AppState) -> uvicorn.Server:
    web = app_state.settings.web
    config = uvicorn.Config(
        create_app(app_state),
        ssl_certfile=web.cert_file,
        ssl_keyfile=web.key_file,
        ssl_keyfile_password="",  # never prompt
        log_config=None,
        access_log=False,
        server_header=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=1,
    )
    try:
        config.load()
    except OSError as error:
        raise SettingsError(f"cannot load web.cert_file {web.cert_file} or its private key: {error}") from error
    return uvicorn.Server(config)


def _bind_socket(web: WebSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in web.host else socket.AF_INET
    try:
        server_socket = socket.create_server((web.host, web.port), family=family)
    except OSError as error:
        raise LeafwatchError(f"cannot listen on {web.host}, port {web.port}: {error.strerror}") from error
    # Nagle's algorithm would delay the second packet of each response by 40 ms.
    server_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return server_socket


def _format_url(web: WebSettings, port: int) -> str:
    host = web.host
    if host in ("0.0.0.0", "::"):
        host = web.names[0] if web.names else socket.gethostname()
    if ":" in host:
        host = f"[{host}]"
    scheme = "https" if web.cert_file else "http"
    return f"{scheme}://{host}:{port}/"
