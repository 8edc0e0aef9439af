"""Light and camera profiles: named YAML files in a calibration directory."""

from importlib.resources import files
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from leafwatch.errors import format_suggestion
from leafwatch.settings.fields import Section, create_key_error

BUNDLED_CALIBRATION_DIRECTORY = Path(str(files("leafwatch.starter_calibration")))
LIGHT_FEATURE_PREFIXES = ("Exposure", "Gain", "Balance")  # the GenICam features that a light profile sets


class WhiteBalance(Section):
    red: float = Field(gt=0)
    green: float = Field(default=1.0, gt=0)
    blue: float = Field(gt=0)


class FlatField(Section):
    width: int = Field(ge=1, le=100_000)
    height: int = Field(ge=1, le=100_000)
    gains: tuple[tuple[Annotated[float, Field(ge=0.25, le=3.9)], ...], ...] = Field(min_length=2)

    @model_validator(mode="after")
    def _validate_grid_shape(self) -> Self:
        row_lengths = {len(row) for row in self.gains}
        if len(row_lengths) > 1 or min(row_lengths) < 2:
            raise create_key_error(
                "gains", "expected rows of equal length with at least 2 values each, spanning the whole image"
            )
        return self


MatrixCoefficient = Annotated[float, Field(ge=-20, le=20)]
MatrixRow = tuple[MatrixCoefficient, MatrixCoefficient, MatrixCoefficient]


class ColourCorrection(Section):
    gamma: float = Field(ge=0.2, le=5)
    matrix: tuple[MatrixRow, MatrixRow, MatrixRow]


class LightProfile(Section):
    brightness_percent: float = Field(default=100, ge=0, le=100)
    exposure_us: float | None = Field(default=None, gt=0)
    gain_db: float | None = None
    white_balance: WhiteBalance | None = None
    settle_ms: float = Field(default=0, ge=0, le=60_000)
    flat_field: FlatField | None = None
    colour: ColourCorrection | None = None

    def without_corrections(self) -> LightProfile:
        """Return a copy without the corrections that are applied in software after capture."""
        return self.model_copy(update={"flat_field": None, "colour": None})


class CameraProfile(Section):
    model: str | None = None
    frame_rate: float | None = Field(default=None, gt=0)
    features: dict[str, str] = Field(default_factory=dict)


def find_profile(name: str, subdirectory: str, calibration_dir: Path) -> Path:
    """Look up a profile in "lights" or "cameras". A file in `calibration_dir` overrides a bundled one of that name."""
    paths_by_name = {
        path.stem: path
        for directory in (BUNDLED_CALIBRATION_DIRECTORY, calibration_dir)
        for path in sorted((directory / subdirectory).glob("*"))
        if path.suffix in (".yaml", ".yml")
    }
    if name not in paths_by_name:
        raise ValueError(
            f"no profile '{name}' in {calibration_dir / subdirectory} or among the bundled profiles; "
            f"{format_suggestion(name, paths_by_name)}"
        )
    return paths_by_name[name]
