"""The subcommands of `leafwatch calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

from leafwatch.cli.options import ConfigOption, ModelsDirectoryOption, StationConfigOption

calibrate_app = typer.Typer(no_args_is_help=True, help="Calibrate the station's optics and healthy baselines.")

DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Print the result without writing it.")]
ImageArgument = Annotated[
    Path | None,
    typer.Argument(metavar="PHOTO", exists=True, dir_okay=False, help="Default: capture an image with the camera."),
]
PreviewOption = Annotated[
    Path | None, typer.Option("--preview", metavar="FILE", help="Write a new JPEG that shows before and after.")
]


@calibrate_app.command("exposure")
def run_exposure_command(
    settings_path: StationConfigOption,
    target_level: Annotated[
        int, typer.Option("--level", min=20, max=240, help="The card's target 8-bit level. The default suits 18% grey.")
    ] = 118,
    max_exposure_us: Annotated[
        float | None,
        typer.Option("--most-exposure-us", min=1, help="Limits motion blur. Default: 1000 with a strobe, else 5000."),
    ] = None,
    dry_run: DryRunOption = False,
) -> None:
    """Set exposure, gain and white balance on a grey card, and check that the ambient light is low enough."""
    from leafwatch.cli.calibrate_optics import calibrate_exposure

    calibrate_exposure(settings_path, target_level, max_exposure_us, dry_run)


@calibrate_app.command("flat-field")
def run_flat_field_command(
    settings_path: StationConfigOption,
    image_path: ImageArgument = None,
    preview_path: PreviewOption = None,
    dry_run: DryRunOption = False,
) -> None:
    """Measure the ring light's fall-off on a plain card that fills the view."""
    from leafwatch.cli.calibrate_optics import calibrate_flat_field

    calibrate_flat_field(settings_path, image_path, preview_path, dry_run)


@calibrate_app.command("colour")
def run_color_command(
    settings_path: StationConfigOption,
    image_path: ImageArgument = None,
    preview_path: PreviewOption = None,
    dry_run: DryRunOption = False,
) -> None:
    """Fit a colour correction to a 24-patch card."""
    from leafwatch.cli.calibrate_optics import calibrate_color

    calibrate_color(settings_path, image_path, preview_path, dry_run)


@calibrate_app.command("scale")
def run_scale_command(
    settings_path: StationConfigOption,
    marker_mm: Annotated[float, typer.Option(min=1, max=5000, help="The side length of the marker's black square.")],
    image_path: ImageArgument = None,
    dry_run: DryRunOption = False,
) -> None:
    """Measure millimetres per pixel on an ArUco marker at the plants' height."""
    from leafwatch.cli.calibrate_optics import calibrate_scale

    calibrate_scale(settings_path, image_path, marker_mm, dry_run)


@calibrate_app.command("healthy")
def run_healthy_command(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="PATH", exists=True, help="Images, directories or videos. Default: the settings' source."
        ),
    ] = None,
    name: Annotated[
        str, typer.Option(help="The baseline to create or extend, such as a cultivar and age.")
    ] = "default",
    settings_path: ConfigOption = None,
    models_directory: ModelsDirectoryOption = None,
    plant_count: Annotated[
        int, typer.Option("--plants", min=1, help="The number of plants to sample from a camera or the simulator.")
    ] = 30,
    should_list: Annotated[bool, typer.Option("--list", help="List the baselines instead.")] = False,
    name_to_remove: Annotated[
        str | None, typer.Option("--remove", metavar="NAME", help="Delete this baseline instead.")
    ] = None,
) -> None:
    """Calibrate a baseline of this farm's healthy plants, from 20 to 30 of them."""
    from leafwatch.cli import calibrate_healthy

    if [bool(paths), should_list, name_to_remove is not None].count(True) > 1:
        raise typer.BadParameter("PATH, --list and --remove are mutually exclusive")
    if should_list:
        calibrate_healthy.list_baselines(settings_path)
    elif name_to_remove is not None:
        calibrate_healthy.remove_baseline(settings_path, name_to_remove)
    else:
        raise typer.Exit(
            calibrate_healthy.calibrate_baseline(paths or [], name, settings_path, models_directory, plant_count)
        )
