"""The JSON API. The pages call these same functions. The routes' docstrings are published in the OpenAPI schema."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from tempfile import TemporaryFile
from typing import Annotated

from fastapi import APIRouter, Body, Query, Response
from fastapi.responses import StreamingResponse
from PIL import Image

from leafwatch.errors import InputError
from leafwatch_center.annotation import queue, reviews
from leafwatch_center.annotation.export import DatasetExporter
from leafwatch_center.annotation.progress import ReviewProgress, compute_review_progress
from leafwatch_center.reports import plants
from leafwatch_center.reports.csv_export import SheetName, stream_csv
from leafwatch_center.reports.delivery import DeliveryReport, build_delivery_report
from leafwatch_center.reports.rack_map import RackMap, SlotChanges, build_rack_map, summarize_slot_changes
from leafwatch_center.reports.shift import ShiftReport, build_shift_report
from leafwatch_center.reports.sorting_line import LineReport, build_line_report
from leafwatch_center.repositories import alerts
from leafwatch_center.repositories.alerts import Alert, AlertState
from leafwatch_center.repositories.events import EventPage, load_event_page
from leafwatch_center.repositories.images import load_jpeg
from leafwatch_center.repositories.patrols import Patrol, load_latest_patrols
from leafwatch_center.repositories.stations import Station
from leafwatch_center.web.context import ContextDependency, PageNumber, PathId, PeriodDependency, QueryId, StationFilter

ALERTS_PER_PAGE = 50
PLANTS_PER_PAGE = 48
OVERVIEW_LIST_LENGTH = 12
DELIVERY_LIST_LENGTH = 1000
THUMBNAIL_SIZE_PX = 320
DOWNLOAD_CHUNK_BYTES = 1_000_000

HourCount = Annotated[int, Query(ge=1, le=24 * 62)]

router = APIRouter(prefix="/api")


@dataclass(frozen=True)
class Overview:
    stations: list[Station]
    patrols: dict[int, Patrol]
    open_alert_count: int
    open_alerts: list[Alert]
    changes: SlotChanges
    delivery: DeliveryReport


@router.get("/overview")
def get_overview(context: ContextDependency) -> Overview:
    """The stations with their latest patrols, the open alerts, the changed slots, and the gaps."""
    connection = context.connection
    open_filter = alerts.build_state_filter("open", context.now)
    return Overview(
        stations=list_stations(context),
        patrols=load_latest_patrols(connection),
        open_alert_count=context.count_alerts("open"),
        open_alerts=alerts.list_alerts(connection, open_filter, context.now, OVERVIEW_LIST_LENGTH),
        changes=summarize_slot_changes(connection, context.stale_before, OVERVIEW_LIST_LENGTH),
        delivery=build_delivery_report(connection, context.stations, OVERVIEW_LIST_LENGTH),
    )


@router.get("/stations")
def list_stations(context: ContextDependency) -> list[Station]:
    """Every station, with its health and its last status."""
    return list(context.stations.values())


@router.get("/stations/{station_id}/racks")
def get_rack_map(
    context: ContextDependency, station_id: PathId, rack: str | None = None, page: PageNumber = 1
) -> RackMap:
    """The slot counts of every rack, and the slots of one rack. The rack name of trays is the empty string."""
    station = context.get_station(station_id)
    return build_rack_map(context.connection, station.id, rack, page, context.stale_before)


@router.get("/stations/{station_id}/line")
def get_line_report(context: ContextDependency, station_id: PathId, hours: HourCount = 1) -> LineReport:
    """Throughput, grades, and the reject rate with its reasons."""
    station = context.get_station(station_id)
    return build_line_report(context.connection, station.id, hours, context.now)


@router.get("/plants")
def list_flagged_plants(
    context: ContextDependency, station: StationFilter = 0, before: datetime | None = None
) -> list[plants.PlantView]:
    """The latest affected or unsure plants."""
    station_ids = [selected.id for selected in context.select_stations(station)]
    if before:
        before = context.localize_time(before)
    return plants.list_flagged_plants(context.connection, station_ids, PLANTS_PER_PAGE, before)


@router.get("/plants/{plant_id:path}")
def get_plant_timeline(context: ContextDependency, plant_id: str) -> plants.PlantTimeline:
    """The plant's inspections, newest first."""
    return plants.build_plant_timeline(context.connection, plant_id)


@router.get("/pictures/{picture_id}", response_class=Response)
def get_image(context: ContextDependency, picture_id: PathId, small: bool = False) -> Response:
    """The JPEG, without overlays. With `small`, a thumbnail."""
    jpeg = load_jpeg(context.connection, picture_id)
    if small:
        try:
            jpeg = _create_thumbnail(jpeg)
        except OSError as error:
            raise InputError(f"image {picture_id} is corrupt: {error}") from error
    return Response(jpeg, media_type="image/jpeg", headers={"Cache-Control": "private, max-age=3600"})


@router.get("/alerts")
def list_alerts(context: ContextDependency, state: AlertState = "open", page: PageNumber = 1) -> list[Alert]:
    """The alerts in the given state, newest first."""
    state_filter = alerts.build_state_filter(state, context.now)
    offset = (page - 1) * ALERTS_PER_PAGE
    return alerts.list_alerts(context.connection, state_filter, context.now, ALERTS_PER_PAGE, offset)


@router.get("/alerts/{alert_id}")
def get_alert(context: ContextDependency, alert_id: PathId) -> Alert:
    """One alert, with its notes."""
    return alerts.get_alert(context.connection, alert_id, context.now)


@router.post("/alerts/{alert_id}/acknowledge")
def acknowledge_alert(context: ContextDependency, alert_id: PathId) -> Alert:
    """Record that a user is handling the alert."""
    with context.app.database.begin_write() as connection:
        alerts.acknowledge_alert(connection, alert_id, context.user, context.now)
    return get_alert(context, alert_id)


@router.post("/alerts/{alert_id}/snooze")
def snooze_alert(
    context: ContextDependency, alert_id: PathId, hours: Annotated[float, Body(embed=True, ge=0, le=24 * 31)]
) -> Alert:
    """Suppress the alert for `hours`, after which it is open again."""
    with context.app.database.begin_write() as connection:
        alerts.snooze_alert(connection, alert_id, timedelta(hours=hours), context.now)
    return get_alert(context, alert_id)


@router.post("/alerts/{alert_id}/notes")
def add_note(
    context: ContextDependency,
    alert_id: PathId,
    text: Annotated[str, Body(embed=True, max_length=5000, pattern=r"^[^\x00]*$")],
) -> Alert:
    """Attach `text` to the alert, with the user's name and the time."""
    text = text.strip()
    if not text:
        raise InputError("the note's text is empty")
    with context.app.database.begin_write() as connection:
        alerts.add_note(connection, alert_id, text, context.user, context.now)
    return get_alert(context, alert_id)


@router.post("/alerts/{alert_id}/close")
def close_alert(context: ContextDependency, alert_id: PathId) -> Alert:
    """End an alert that no station will clear."""
    with context.app.database.begin_write() as connection:
        alerts.close_alert(connection, alert_id, context.user, context.now)
    return get_alert(context, alert_id)


@router.get("/report")
def get_shift_report(context: ContextDependency, period: PeriodDependency, station: StationFilter = 0) -> ShiftReport:
    """The counts and alerts from `start` to `end`."""
    stations = context.select_stations(station)
    return build_shift_report(context.connection, stations, period.start, period.end, context.now)


@router.get("/export/{sheet}.csv", response_class=StreamingResponse)
def export_csv(
    context: ContextDependency, sheet: SheetName, period: PeriodDependency, station: StationFilter = 0
) -> StreamingResponse:
    """One row for each plant, head or alert from `start` to `end`."""
    station_ids = [selected.id for selected in context.select_stations(station)]
    timezone = context.app.settings.zone_info
    file_name = f"leafwatch-{sheet}-{period.start.astimezone(timezone):%Y%m%d-%H%M}.csv"
    chunks = stream_csv(context.app.database, sheet, station_ids, period.start, period.end, timezone)
    return StreamingResponse(chunks, media_type="text/csv", headers=_build_download_headers(file_name))


@router.get("/export/reviewed.zip", response_class=StreamingResponse)
def export_dataset(context: ContextDependency) -> StreamingResponse:
    """The reviewed images, as a dataset for `leafwatch train`."""
    chunks = _stream_zip(DatasetExporter(context.app.database))
    file_name = f"leafwatch-reviewed-{context.now.astimezone(context.app.settings.zone_info):%Y%m%d-%H%M}.zip"
    return StreamingResponse(chunks, media_type="application/zip", headers=_build_download_headers(file_name))


@router.get("/review/queue")
def list_review_items(
    context: ContextDependency,
    limit: Annotated[int, Query(alias="most", ge=1, le=100)] = 12,
    skipped_ids: Annotated[list[QueryId], Query(alias="skip", max_length=500)] = [],  # noqa: B006
) -> list[queue.ReviewItem]:
    """The next images to review, each with the model's prediction."""
    return queue.list_review_items(context.connection, limit, skipped_ids)


@router.get("/review/progress")
def get_review_progress(context: ContextDependency) -> ReviewProgress:
    """How many more reviewed plants each label needs."""
    return compute_review_progress(context.connection, context.stations.values())


@router.get("/review/{picture_id}")
def get_review_item(context: ContextDependency, picture_id: PathId) -> queue.ReviewItem:
    """One image, with its saved review if it has one."""
    return queue.get_review_item(context.connection, picture_id)


@router.put("/review/{picture_id}")
def save_review(context: ContextDependency, picture_id: PathId, review: reviews.Review) -> queue.ReviewItem:
    """Set the image's label and boxes. A reviewed image never expires."""
    with context.app.database.begin_write() as connection:
        reviews.save_review(connection, picture_id, review, context.user, context.now)
    return get_review_item(context, picture_id)


@router.get("/delivery")
def get_delivery_report(context: ContextDependency) -> DeliveryReport:
    """Event counts, and the latest 1,000 gaps and rejected messages."""
    return build_delivery_report(context.connection, context.stations, DELIVERY_LIST_LENGTH)


@router.get("/events")
def list_events(
    context: ContextDependency,
    after: QueryId = 0,
    limit: Annotated[int, Query(alias="most", ge=1, le=10_000)] = 1000,
) -> EventPage:
    """Every event once, as it was sent. Pass the response's `after` to the next request."""
    return load_event_page(context.connection, after, limit)


def _create_thumbnail(jpeg: bytes) -> bytes:
    buffer = io.BytesIO()
    with Image.open(io.BytesIO(jpeg)) as image:
        image.thumbnail((THUMBNAIL_SIZE_PX, THUMBNAIL_SIZE_PX))
        image.save(buffer, "JPEG", quality=85)
    return buffer.getvalue()


def _stream_zip(exporter: DatasetExporter) -> Iterator[bytes]:
    with TemporaryFile() as file:
        exporter.write_zip(file)
        file.seek(0)
        while chunk := file.read(DOWNLOAD_CHUNK_BYTES):
            yield chunk


def _build_download_headers(file_name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{file_name}"'}
