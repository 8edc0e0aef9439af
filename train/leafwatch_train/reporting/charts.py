"""Matplotlib charts. They contain no user labels, since the HTML page has fonts for more scripts."""

import base64
import io
from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

LINE_COLOR = "#1f6f43"
MARKERS = "osD^vP*X"
MIN_COST = 0.01  # the cost axes are logarithmic


def plot_trade_off(points: Sequence[tuple[str, float, float, float]], metric_name: str) -> Figure:
    """Plot score against latency and size. Each point is a recipe name, a score, milliseconds and megabytes."""
    figure = Figure(figsize=(9, 4.2 + 0.1 * len(points)), layout="constrained")
    latency_axes, size_axes = figure.subplots(1, 2, sharey=True)
    for index, (name, score, latency_ms, size_mb) in enumerate(points):
        marker = MARKERS[index % len(MARKERS)]
        latency_axes.plot(max(latency_ms, MIN_COST), score, marker, markersize=8, label=name)
        size_axes.plot(max(size_mb, MIN_COST), score, marker, markersize=8)
    latency_axes.set(xlabel="milliseconds on one core", ylabel=metric_name)
    size_axes.set(xlabel="megabytes")
    for axes in (latency_axes, size_axes):
        if points:
            axes.set(xscale="log")
            axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
            axes.xaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.3)
    if points:
        figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure


def render_line_chart(
    x: Sequence[float],
    y: Sequence[float],
    x_label: str,
    y_label: str,
    marked_index: int | None = None,
    has_unit_range: bool = False,
) -> str:
    """Return an SVG data URL. With `has_unit_range`, both axes span 0 to 1."""
    figure = Figure(figsize=(4.2, 2.8), layout="constrained")
    axes = figure.subplots()
    axes.plot(x, y, color=LINE_COLOR)
    if marked_index is not None:
        axes.plot(x[marked_index], y[marked_index], "o", color=LINE_COLOR)
    if has_unit_range:
        axes.set(xlim=(0, 1), ylim=(0, 1.02))
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
