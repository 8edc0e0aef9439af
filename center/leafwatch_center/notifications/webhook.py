"""Posts alerts to a chat or paging service, in order, with retries."""

import html
import logging
import re
import time
from datetime import UTC, datetime, timedelta
from typing import Any

import httpx
from pydantic import SecretStr

from leafwatch_center.database.connection import AnyRow, Database
from leafwatch_center.repositories.alerts import list_due_notifications, mark_notified

REQUEST_TIMEOUT_S = 5
MIN_RETRY_DELAY_S = 1.0
MAX_RETRY_DELAY_S = 300
MAX_ALERT_AGE = timedelta(days=1)  # a new center receives a week of history, which must not all be posted
BATCH_SIZE = 50
# Any other 4xx status rejects one message only, which must not block the messages after it.
RETRYABLE_CLIENT_STATUSES = (401, 403, 404, 408, 429)
BODY_COLUMNS = ("id", "subject", "site", "state", "condition", "zone", "label", "message")

log = logging.getLogger(__name__)


class WebhookNotifier:
    """The URL is a secret, so neither it nor httpx's error text appears in logs or pages."""

    def __init__(self, url: SecretStr | None, database: Database) -> None:
        self._url = url
        self._database = database
        self._next_attempt_s = 0.0
        self._retry_delay_s = MIN_RETRY_DELAY_S
        self.error_message: str | None = None

    def send_due_alerts(self) -> None:
        """Post up to BATCH_SIZE alerts. A retryable failure ends the batch, and backs off exponentially."""
        if time.monotonic() < self._next_attempt_s:
            return
        now = datetime.now(UTC)
        with self._database.connect() as connection:
            rows = list_due_notifications(connection, now, BATCH_SIZE)
        for row in rows:
            if self._url and _should_notify(row, now):
                is_final = self._post_body(self._url, _build_body(row))
                if not is_final:
                    self._next_attempt_s = time.monotonic() + self._retry_delay_s
                    self._retry_delay_s = min(2 * self._retry_delay_s, MAX_RETRY_DELAY_S)
                    return
                self._retry_delay_s = MIN_RETRY_DELAY_S
            with self._database.begin_write() as connection:
                mark_notified(connection, row.id, now)

    def _post_body(self, url: SecretStr, body: dict[str, Any]) -> bool:
        """Return True if the body was accepted or permanently rejected, and False if it must be retried."""
        try:
            with httpx.stream("POST", url.get_secret_value(), json=body, timeout=REQUEST_TIMEOUT_S) as response:
                status = response.status_code
        except httpx.HTTPError as error:
            self._record_error(f"the webhook is unreachable ({type(error).__name__})")
            return False
        if response.is_success:
            self.error_message = None
            return True
        self._record_error(f"the webhook returned HTTP {status}")
        return response.is_client_error and status not in RETRYABLE_CLIENT_STATUSES

    def _record_error(self, message: str) -> None:
        if message != self.error_message:
            log.warning("%s", message)
        self.error_message = message


def _should_notify(row: AnyRow, now: datetime) -> bool:
    if row.snoozed_until:  # only the state at the end of the snooze is posted
        return bool(row.latest) and not row.acknowledged
    return bool(row.latest == "raised" or now - row.time < MAX_ALERT_AGE)


def _build_body(row: AnyRow) -> dict[str, Any]:
    """`text` is escaped, so that a zone name cannot become an @-mention or a link."""
    text = html.escape(f"{row.site}/{row.name}: {row.state}: {row.message}", quote=False)
    text = re.sub(r"(?<=@)|(?<=\])(?=\()", "\N{ZERO WIDTH SPACE}", text)
    alert = {column: getattr(row, column) for column in BODY_COLUMNS}
    alert["station"] = row.name
    alert["time"] = row.time.isoformat()
    return {"text": text, "alert": alert}
