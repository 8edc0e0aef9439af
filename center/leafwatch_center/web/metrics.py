"""Prometheus metrics, read from the database at each scrape."""

from collections.abc import Iterator

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from leafwatch_center.messages.parsing import MAX_TIME, MIN_TIME
from leafwatch_center.repositories.alerts import ACTIVE_STATES
from leafwatch_center.repositories.counters import DUPLICATE_EVENTS, REJECTED_MESSAGES, STORED_EVENTS, load_counters
from leafwatch_center.repositories.event_counts import sum_event_counts
from leafwatch_center.repositories.gaps import count_missing_events
from leafwatch_center.repositories.images import count_unreviewed_bytes
from leafwatch_center.web.context import ContextDependency, RequestContext

STATION_LABELS = ["site", "station"]

router = APIRouter()


@router.get("/metrics", response_class=Response)
def get_metrics(context: ContextDependency) -> Response:
    """The center's and the stations' metrics, in the Prometheus text format."""
    return Response(generate_latest(_DatabaseCollector(context)), media_type=CONTENT_TYPE_LATEST)


class _DatabaseCollector(Collector):
    def __init__(self, context: RequestContext) -> None:
        self._context = context

    def collect(self) -> Iterator[Metric]:
        yield from _collect_center_metrics(self._context)
        yield from _collect_station_metrics(self._context)


def _collect_center_metrics(context: RequestContext) -> Iterator[Metric]:
    counters = load_counters(context.connection)
    yield CounterMetricFamily("leafwatch_events", "Events stored.", counters[STORED_EVENTS])
    yield CounterMetricFamily("leafwatch_repeats", "Duplicate events dropped.", counters[DUPLICATE_EVENTS])
    yield CounterMetricFamily(
        "leafwatch_set_aside", "Messages rejected as malformed or too large.", counters[REJECTED_MESSAGES]
    )
    yield GaugeMetricFamily(
        "leafwatch_picture_bytes", "Total size of the unreviewed images.", count_unreviewed_bytes(context.connection)
    )

    component_health = GaugeMetricFamily("leafwatch_center_ok", "1 if the component has no error.", labels=["part"])
    for component, error_message in context.app.get_component_errors().items():
        component_health.add_metric([component], not error_message)
    yield component_health

    active_alerts = GaugeMetricFamily("leafwatch_alerts", "Alerts that are not cleared.", labels=["state"])
    for state in ACTIVE_STATES:
        active_alerts.add_metric([state], context.count_alerts(state))
    yield active_alerts


def _collect_station_metrics(context: RequestContext) -> Iterator[Metric]:
    missing_counts = count_missing_events(context.connection)
    event_counts = sum_event_counts(context.connection, context.stations, MIN_TIME, MAX_TIME)
    reachable = _create_station_gauge("up", "1 if the station is reachable.")
    last_status_time = _create_station_gauge("heard_timestamp_seconds", "Unix time of the station's last status.")
    backlog = _create_station_gauge("backlog", "Events queued in the station's outbox.")
    missing_events = _create_station_gauge("missing_events", "Events in gaps.")
    plants = CounterMetricFamily("leafwatch_plants", "Plants inspected.", labels=[*STATION_LABELS, "verdict"])
    heads = CounterMetricFamily("leafwatch_heads", "Heads sorted.", labels=[*STATION_LABELS, "result"])
    for station in context.stations.values():
        label_values = [station.site, station.name]
        reachable.add_metric(label_values, station.is_reachable)
        last_status_time.add_metric(label_values, station.heard.timestamp())
        backlog.add_metric(label_values, (station.status and station.status.backlog) or 0)
        missing_events.add_metric(label_values, missing_counts.get(station.id, 0))
        for verdict, count in event_counts[station.id]["verdict"].items():
            plants.add_metric([*label_values, verdict], count)
        for result, count in event_counts[station.id]["head"].items():
            heads.add_metric([*label_values, result], count)
    yield from (reachable, last_status_time, backlog, missing_events, plants, heads)


def _create_station_gauge(name: str, description: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"leafwatch_station_{name}", description, labels=STATION_LABELS)
