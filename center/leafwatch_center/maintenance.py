"""Periodic tasks: image retention, offline-station alerts and webhook delivery."""

import logging
import time
from datetime import UTC, datetime, timedelta
from threading import Event

from sqlalchemy.exc import SQLAlchemyError

from leafwatch_center.database.connection import Database, describe_database_error
from leafwatch_center.notifications.webhook import WebhookNotifier
from leafwatch_center.repositories.alerts import update_offline_alerts
from leafwatch_center.repositories.images import delete_expired_images
from leafwatch_center.repositories.stations import STATUS_TIMEOUT, load_stations
from leafwatch_center.settings import CenterSettings

POLL_INTERVAL_S = 0.5
RETENTION_INTERVAL_S = 30.0
RETRY_DELAY_S = 10.0

log = logging.getLogger(__name__)


class MaintenanceWorker:
    def __init__(self, settings: CenterSettings, database: Database, notifier: WebhookNotifier) -> None:
        self._retention_settings = settings.pictures
        self._database = database
        self._notifier = notifier
        self._offline_timeout = timedelta(minutes=settings.offline_min)
        self._next_retention_s = 0.0
        # No status was received while the center was down, so stations get a grace period after startup.
        grace_period = min(self._offline_timeout, STATUS_TIMEOUT)
        self._grace_deadline_s = time.monotonic() + grace_period.total_seconds()

    def run(self, stop_event: Event) -> None:
        while not stop_event.wait(POLL_INTERVAL_S):
            try:
                self._run_once(datetime.now(UTC))
            except SQLAlchemyError as error:
                log.warning("database error during maintenance: %s", describe_database_error(error))
                stop_event.wait(RETRY_DELAY_S)

    def _run_once(self, now: datetime) -> None:
        with self._database.begin_write() as connection:
            if time.monotonic() >= self._next_retention_s:
                has_more = delete_expired_images(connection, self._retention_settings, now)
                if not has_more:
                    self._next_retention_s = time.monotonic() + RETENTION_INTERVAL_S
            if time.monotonic() >= self._grace_deadline_s:
                stations = load_stations(connection, now)
                update_offline_alerts(connection, stations.values(), self._offline_timeout, now)
        self._notifier.send_due_alerts()
