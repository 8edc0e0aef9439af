"""FastAPI dependencies and parameter types that the pages and the API share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Annotated, NamedTuple

from fastapi import Depends, HTTPException, Path, Query, Request
from fastapi.security import HTTPBasic, HTTPBasicCredentials
from sqlalchemy import Connection

from leafwatch.errors import InputError
from leafwatch_center.database.connection import Database
from leafwatch_center.errors import NotFoundError
from leafwatch_center.messages.parsing import MAX_NUMBER, MAX_TIME, MIN_TIME
from leafwatch_center.repositories.alerts import AlertState, build_state_filter, count_alerts
from leafwatch_center.repositories.stations import Station, load_stations
from leafwatch_center.settings import CenterSettings
from leafwatch_center.users import get_session_user, list_user_names
from leafwatch_center.web.authenticator import Authenticator

SESSION_COOKIE = "leafwatch_login"
DEFAULT_PERIOD = timedelta(hours=8)

PathId = Annotated[int, Path(ge=0, le=MAX_NUMBER)]
QueryId = Annotated[int, Query(ge=0, le=MAX_NUMBER)]
StationFilter = Annotated[int, Query(ge=0, le=MAX_NUMBER, description="A station's id. Default: all, or the first.")]
PageNumber = Annotated[int, Query(ge=1, le=1_000_000)]


@dataclass(frozen=True)
class AppState:
    settings: CenterSettings
    database: Database
    get_component_errors: Callable[[], dict[str, str | None]]  # None for a component that works
    authenticator: Authenticator = field(default_factory=Authenticator)


@dataclass
class RequestContext:
    """The state of one authenticated request. `connection` is for reading."""

    app: AppState
    connection: Connection
    user: str | None
    now: datetime

    @cached_property
    def stations(self) -> dict[int, Station]:
        return load_stations(self.connection, self.now)

    @property
    def stale_before(self) -> datetime:
        return self.now - timedelta(hours=self.app.settings.stale_h)

    def get_station(self, station_id: int) -> Station:
        if station_id not in self.stations:
            raise NotFoundError(f"station {station_id} does not exist")
        return self.stations[station_id]

    def select_stations(self, station_id: int) -> list[Station]:
        """Return the given station, or all stations if `station_id` is 0."""
        return [self.get_station(station_id)] if station_id else list(self.stations.values())

    def count_alerts(self, state: AlertState) -> int:
        return count_alerts(self.connection, build_state_filter(state, self.now))

    def localize_time(self, time: datetime) -> datetime:
        """Check the range of `time`, and interpret a naive value in the center's time zone."""
        if not MIN_TIME.year < time.year < MAX_TIME.year:
            raise InputError(f"the year {time.year} is not between {MIN_TIME.year} and {MAX_TIME.year}")
        if time.tzinfo:
            return time
        timezone = self.app.settings.zone_info
        return time.replace(tzinfo=timezone).astimezone(timezone)


class Period(NamedTuple):
    start: datetime
    end: datetime


def get_app_state(request: Request) -> AppState:
    app_state: AppState = request.app.state.center
    return app_state


def get_client_address(request: Request) -> str:
    return request.client.host if request.client else ""


def _open_request_context(
    request: Request, credentials: Annotated[HTTPBasicCredentials | None, Depends(HTTPBasic(auto_error=False))]
) -> Iterator[RequestContext]:
    """Authenticate by session cookie or HTTP Basic. A loopback-only center that has no users needs neither."""
    app = get_app_state(request)
    now = datetime.now(UTC)
    with app.database.connect() as connection:
        token = request.cookies.get(SESSION_COOKIE)
        user = get_session_user(connection, token, now) if token else None
        if not user and (app.settings.web.is_public or list_user_names(connection)):
            if not credentials:
                raise HTTPException(401, "authentication is required")
            user = app.authenticator.authenticate_user(
                connection, get_client_address(request), credentials.username, credentials.password
            )
        yield RequestContext(app, connection, user, now)


ContextDependency = Annotated[RequestContext, Depends(_open_request_context, scope="function")]


def _parse_period(context: ContextDependency, start: datetime | None = None, end: datetime | None = None) -> Period:
    """Round down to whole minutes, the resolution of the stored counts. The default is the last eight hours."""
    end = context.localize_time(end) if end else context.now + timedelta(minutes=1)
    start = context.localize_time(start) if start else end - DEFAULT_PERIOD
    start = start.replace(second=0, microsecond=0)
    end = end.replace(second=0, microsecond=0)
    if start >= end:
        raise InputError(f"end ({end.isoformat()}) must be at least one minute after start ({start.isoformat()})")
    return Period(start, end)


PeriodDependency = Annotated[Period, Depends(_parse_period)]
