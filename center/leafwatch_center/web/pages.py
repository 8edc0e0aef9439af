"""The HTML pages. Each is rendered on the server, and `live.js` fetches it periodically to update it."""

from collections.abc import Sequence
from datetime import datetime

from fastapi import APIRouter
from fastapi.responses import HTMLResponse

from leafwatch_center.reports.rack_map import list_alert_slots
from leafwatch_center.reports.sorting_line import is_sorting_line
from leafwatch_center.repositories.alerts import ACTIVE_STATES, AlertState
from leafwatch_center.repositories.images import find_image_ids
from leafwatch_center.repositories.slots import has_slots
from leafwatch_center.repositories.stations import Station
from leafwatch_center.web import api
from leafwatch_center.web.context import ContextDependency, PageNumber, PathId, PeriodDependency, QueryId, StationFilter
from leafwatch_center.web.rendering import render_page

MAX_ALERT_SLOTS = 48

router = APIRouter(include_in_schema=False, default_response_class=HTMLResponse)


@router.get("/")
def show_overview(context: ContextDependency) -> HTMLResponse:
    return render_page(context, "overview", overview=api.get_overview(context))


@router.get("/racks")
def show_rack_map(
    context: ContextDependency, station: StationFilter = 0, rack: str | None = None, page: PageNumber = 1
) -> HTMLResponse:
    options = [option for option in context.stations.values() if has_slots(context.connection, option.id)]
    station_id = station or _get_default_station_id(options)
    rack_map = api.get_rack_map(context, station_id, rack, page) if station_id else None
    return render_page(context, "racks", station_options=options, map=rack_map, stale_h=context.app.settings.stale_h)


@router.get("/plants")
def show_flagged_plants(
    context: ContextDependency, station: StationFilter = 0, before: datetime | None = None
) -> HTMLResponse:
    views = api.list_flagged_plants(context, station, before)
    return render_page(context, "plants", views=views, station_id=station, has_more=len(views) == api.PLANTS_PER_PAGE)


@router.get("/plants/{plant_id:path}")
def show_plant(context: ContextDependency, plant_id: str) -> HTMLResponse:
    timeline = api.get_plant_timeline(context, plant_id)
    is_stale = timeline.views[0].event.time < context.stale_before
    return render_page(context, "plant", timeline=timeline, is_stale=is_stale)


@router.get("/line")
def show_sorting_line(context: ContextDependency, station: StationFilter = 0, hours: api.HourCount = 1) -> HTMLResponse:
    options = [option for option in context.stations.values() if is_sorting_line(context.connection, option)]
    station_id = station or _get_default_station_id(options)
    report = api.get_line_report(context, station_id, hours) if station_id else None
    return render_page(context, "line", station_options=options, line=report, hours=hours)


@router.get("/alerts")
def show_alerts(context: ContextDependency, state: AlertState = "open", page: PageNumber = 1) -> HTMLResponse:
    counts = {active_state: context.count_alerts(active_state) for active_state in ACTIVE_STATES}
    alerts = api.list_alerts(context, state, page)
    has_more = len(alerts) == api.ALERTS_PER_PAGE
    return render_page(
        context, "alerts", alerts=alerts, state=state, counts=counts, page_number=page, has_more=has_more
    )


@router.get("/alerts/{alert_id}")
def show_alert(context: ContextDependency, alert_id: PathId) -> HTMLResponse:
    alert = api.get_alert(context, alert_id)
    slots = []
    if alert.zone and alert.condition != "overdue":
        slots = list_alert_slots(
            context.connection, alert.station_id, alert.zone, alert.label, MAX_ALERT_SLOTS, context.stale_before
        )
    image_ids = find_image_ids(context.connection, (slot.sight.evidence for slot in slots if slot.sight))
    return render_page(context, "alert", alert=alert, slots=slots, image_ids=image_ids)


@router.get("/review")
def show_review_editor(context: ContextDependency, picture: QueryId = 0) -> HTMLResponse:
    return render_page(context, "review", progress=api.get_review_progress(context), image_id=picture)


@router.get("/report")
def show_shift_report(context: ContextDependency, period: PeriodDependency, station: StationFilter = 0) -> HTMLResponse:
    return render_page(context, "report", report=api.get_shift_report(context, period, station), station_id=station)


def _get_default_station_id(options: Sequence[Station]) -> int | None:
    return options[0].id if options else None
