"""The Jinja environment, and its filters for times, numbers and identifiers."""

from datetime import datetime, timedelta
from typing import Any

from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context

from leafwatch.codes import describe_finding
from leafwatch_center.web.context import RequestContext

# Each unit's symbol, its duration, and the minimum age that is shown in it.
AGE_UNITS = (
    ("d", timedelta(days=1), timedelta(days=2)),
    ("h", timedelta(hours=1), timedelta(hours=2)),
    ("min", timedelta(minutes=1), timedelta(minutes=1)),
)


@pass_context
def _format_time(template_context: Context, time: datetime, pattern: str = "%a %Y-%m-%d %H:%M") -> str:
    return time.astimezone(template_context["timezone"]).strftime(pattern)


@pass_context
def _format_age(template_context: Context, time: datetime) -> str:
    age = template_context["now"] - time
    for symbol, unit, min_age in AGE_UNITS:
        if age >= min_age:
            return f"{age // unit} {symbol} ago"
    return "just now"


def _format_identifier(identifier: str) -> str:
    return identifier.replace("_", " ")


def _format_percent(fraction: float | None) -> str:
    return "\N{EN DASH}" if fraction is None else f"{fraction:.1%}"


TEMPLATES = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
TEMPLATES.filters |= {
    "format_time": _format_time,
    "format_age": _format_age,
    "format_identifier": _format_identifier,
    "format_percent": _format_percent,
    "format_number": "{:,}".format,
}
TEMPLATES.globals["describe_finding"] = describe_finding


def render_page(context: RequestContext, template_name: str, **variables: Any) -> HTMLResponse:
    """Render a template that extends `base.html`, which has the navigation bar and the error banner."""
    app = context.app
    return render_template(
        template_name,
        200,
        now=context.now,
        timezone=app.settings.zone_info,
        user=context.user,
        stations=context.stations,
        component_errors=[message for message in app.get_component_errors().values() if message],
        open_alert_count=context.count_alerts("open"),
        database_id=app.database.id[:8],  # in image URLs, so that a browser does not reuse another database's images
        **variables,
    )


def render_template(template_name: str, status: int, /, **variables: Any) -> HTMLResponse:
    """Render without a RequestContext, which is unavailable before login and when the database fails."""
    template = TEMPLATES.get_template(f"{template_name}.html")
    return HTMLResponse(template.render(page=template_name, **variables), status)
