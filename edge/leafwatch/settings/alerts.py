"""The thresholds at which alerts are raised and cleared."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from leafwatch.settings.fields import Section, UnitFraction, create_key_error


class AlertSettings(Section):
    raise_fraction: float = Field(default=0.1, gt=0, le=1, alias="share")
    clear_fraction: float | None = Field(default=None, ge=0, le=1, alias="clear_share")
    min_plant_count: int = Field(default=2, ge=1, alias="least_plants")
    min_severity: UnitFraction = Field(default=0.01, alias="least_severity")
    min_severity_by_label: dict[str, UnitFraction] = Field(default_factory=dict, alias="least_severity_of")
    unsure_fraction: float = Field(default=0.5, gt=0, le=1, alias="unsure_share")
    overdue_h: float = Field(default=36, gt=0, le=100_000)
    consecutive_reject_count: int = Field(default=10, ge=1, alias="rejects_in_a_row")
    drift_plants: int = Field(default=100, ge=10, le=100_000)
    advice: dict[str, Annotated[str, Field(min_length=1, max_length=500)]] = Field(default_factory=dict)

    @property
    def clear_threshold(self) -> float:
        return self.raise_fraction / 2 if self.clear_fraction is None else self.clear_fraction

    @model_validator(mode="after")
    def _validate_hysteresis(self) -> Self:
        if self.clear_threshold >= self.raise_fraction:
            raise create_key_error(
                "clear_share", f"must be below 'share' ({self.raise_fraction:g}), got {self.clear_threshold:g}"
            )
        return self
