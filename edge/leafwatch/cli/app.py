"""The `leafwatch` command."""

import json
import logging
import sys
from importlib.metadata import entry_points, version
from pathlib import Path
from typing import Annotated, Literal

import typer

from leafwatch.cli.calibrate import calibrate_app
from leafwatch.cli.options import ConfigOption, JsonOption, ModelsDirectoryOption, RecipeOption, StationConfigOption
from leafwatch.errors import LeafwatchError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"leafwatch {version('leafwatch')}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    _version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Inspects hydroponic lettuce, and reports over MQTT."""


@app.command("demo")
def run_demo_command(
    image_directory: Annotated[
        Path | None,
        typer.Option("--images", metavar="DIR", exists=True, file_okay=False, help="Play back these images instead."),
    ] = None,
    duration_s: Annotated[
        float | None, typer.Option("--seconds", min=0, max=1e6, help="Stop after this many seconds.")
    ] = None,
    is_sorting: Annotated[bool, typer.Option("--line", help="Show a sorting line with a simulated PLC.")] = False,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="The web page's port. Default: any free port.")
    ] = None,
) -> None:
    """Run a station, a broker and the control center on a simulated patrol."""
    from leafwatch.cli.demo import run_demo

    raise typer.Exit(run_demo(image_directory, duration_s, is_sorting, port))


@app.command("run")
def run_station_command(
    settings_path: StationConfigOption,
    keep_running: Annotated[
        bool, typer.Option("--stay", help="Keep running after the end of a directory or a video.")
    ] = False,
) -> None:
    """Run the station. It reloads its settings, profiles and models when they change."""
    from leafwatch.cli.run import run_from_file

    raise typer.Exit(run_from_file(settings_path, keep_running))


@app.command("inspect")
def run_inspect_command(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH", readable=False, help="Images, directories or videos.")],
    settings_path: ConfigOption = None,
    models_directory: ModelsDirectoryOption = None,
    as_json: JsonOption = False,
    overlay_directory: Annotated[
        Path | None, typer.Option("--overlays", metavar="DIR", help="Write images annotated with the verdicts.")
    ] = None,
    mask_directory: Annotated[
        Path | None, typer.Option("--masks", metavar="DIR", help="Write PNG masks in which the plants are numbered.")
    ] = None,
    baseline_name: Annotated[
        str | None, typer.Option("--baseline", metavar="NAME", help="Use this baseline instead of the nearest.")
    ] = None,
) -> None:
    """Inspect images, directories or videos."""
    from leafwatch.cli.inspect import inspect_paths

    raise typer.Exit(
        inspect_paths(paths, settings_path, models_directory, as_json, overlay_directory, mask_directory, baseline_name)
    )


@app.command("watch")
def run_watch_command(
    settings_path: ConfigOption = None,
    host: Annotated[
        str | None, typer.Option(help="The broker's host. Default: from the settings, else this machine.")
    ] = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="The broker's port.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Print events and alerts from the broker as they arrive."""
    from leafwatch.cli.watch import watch_broker

    watch_broker(settings_path, host, port, as_json)


@app.command("accept")
def run_accept_command(
    directory: Annotated[
        Path,
        typer.Argument(metavar="DIR", exists=True, file_okay=False, help="Has a subdirectory of images per grade."),
    ],
    settings_path: StationConfigOption,
    recipe_number: RecipeOption = 0,
    max_false_reject_rate: Annotated[
        float | None, typer.Option("--most-false-rejects", min=0, max=1, help="A fraction, such as 0.03.")
    ] = None,
    max_escape_rate: Annotated[
        float | None, typer.Option("--most-escapes", min=0, max=1, help="A fraction, such as 0.02.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Grade images of heads with known grades, and print an acceptance report."""
    from leafwatch.cli.accept import run_acceptance_test

    limits = {"false_rejects": max_false_reject_rate, "escapes": max_escape_rate}
    raise typer.Exit(run_acceptance_test(settings_path, directory, recipe_number, limits, as_json))


@app.command("plc")
def run_plc_command(
    settings_path: StationConfigOption,
    head_count: Annotated[int | None, typer.Option("--heads", min=1, help="Stop after this many heads.")] = None,
    heads_per_minute: Annotated[
        float, typer.Option("--per-minute", min=0.1, max=6000, help="Heads to announce per minute.")
    ] = 60,
    recipe_number: RecipeOption = 0,
) -> None:
    """Simulate the PLC for a running station, to commission it."""
    from leafwatch.cli.plc import run_plc_simulator

    raise typer.Exit(run_plc_simulator(settings_path, head_count, heads_per_minute, recipe_number))


@app.command("bench")
def run_bench_command(
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="PATH", help="Images or directories. Default: simulated scenes.")
    ] = None,
    settings_path: ConfigOption = None,
    models_directory: ModelsDirectoryOption = None,
    frame_count: Annotated[int, typer.Option("--frames", min=1, help="Frames to time for each kind of scene.")] = 100,
    reference_model_path: Annotated[
        Path | None,
        typer.Option(
            "--against", metavar="FILE.onnx", exists=True, dir_okay=False, help="Also time this model, interleaved."
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Time each stage on this device, at 1292x964."""
    from leafwatch.cli.bench import print_benchmark

    print_benchmark(paths or [], settings_path, models_directory, frame_count, reference_model_path, as_json)


@app.command("check")
def run_check_command(
    settings_path: StationConfigOption,
    live: Annotated[bool, typer.Option("--live", help="Show the camera in a browser, to aim and focus it.")] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="For --live, on loopback. Default: any free port.")] = 0,
    marker_mm: Annotated[
        float | None, typer.Option(min=1, max=5000, help="For --live: measure the scale on a marker of this size.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Test the settings, models, storage, light, camera and broker, and report what to fix."""
    if live:
        from leafwatch.diagnostics.live_view import serve_live_view

        serve_live_view(settings_path, port, marker_mm)
        return
    from leafwatch.cli.check import print_check_results

    raise typer.Exit(print_check_results(settings_path, as_json))


@app.command("schema")
def run_schema_command(
    kind: Annotated[Literal["settings", "light", "camera", "layout", "event"], typer.Argument()] = "settings",
) -> None:
    """Print the JSON Schema of a file type, for completion in an editor."""
    from leafwatch.messages.events import build_event_schema
    from leafwatch.settings.json_schema import build_json_schema

    schema = build_event_schema() if kind == "event" else build_json_schema(kind)
    print(json.dumps(schema, indent=2))


app.add_typer(calibrate_app, name="calibrate")


class _StderrHandler(logging.Handler):
    """Looks up `sys.stderr` for each record, because a progress bar replaces it to stay below the log lines."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        print(f"{prefix}{self.format(record)}", file=sys.stderr, flush=True)


def _register_plugin_commands() -> None:
    """Add the commands of the training and center packages, which `leafwatch` must not import."""
    for entry_point in entry_points(group="leafwatch.commands"):
        command = entry_point.load()
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=entry_point.name)
        else:
            app.command(entry_point.name)(command)
        package_name = entry_point.module.partition(".")[0]
        logging.getLogger(package_name).setLevel(logging.INFO)


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    logging.basicConfig(handlers=[_StderrHandler()], format="%(message)s", level=logging.ERROR)
    logging.getLogger("leafwatch").setLevel(logging.INFO)
    _register_plugin_commands()
    try:
        app()
    except (LeafwatchError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status if isinstance(error, LeafwatchError) else 1)
