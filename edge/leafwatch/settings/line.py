"""Settings of a sorting line: grades, recipes and the Modbus server for the PLC."""

from ipaddress import ip_address
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from leafwatch.settings.fields import OneOrMore, Section, ShortText, UnitFraction, create_key_error, find_duplicate

REJECT_GRADE = "reject"
ANY_LABEL = "any"
MAX_GRADES = 50


class Grade(Section):
    name: ShortText
    passes: bool = True
    allow: OneOrMore[ShortText] = ()
    max_affected_fraction: UnitFraction | None = Field(default=None, alias="most_affected_share")
    min_diameter_mm: float | None = Field(default=None, gt=0, alias="least_diameter_mm")
    max_diameter_mm: float | None = Field(default=None, gt=0, alias="most_diameter_mm")

    @property
    def has_size_limit(self) -> bool:
        return bool(self.min_diameter_mm or self.max_diameter_mm)

    @model_validator(mode="after")
    def _validate_constraints(self) -> Self:
        if self.name.casefold() == REJECT_GRADE:
            raise create_key_error(
                "name", f"'{REJECT_GRADE}' is reserved for heads that match no grade; choose another name"
            )
        if self.max_affected_fraction is not None and not self.allow:
            raise create_key_error("most_affected_share", f"requires 'allow': the permitted labels, or {ANY_LABEL}")
        if self.min_diameter_mm and self.max_diameter_mm and self.min_diameter_mm > self.max_diameter_mm:
            raise create_key_error(
                "most_diameter_mm",
                f"must be at least least_diameter_mm ({self.min_diameter_mm:g}), got {self.max_diameter_mm:g}",
            )
        return self


def _validate_unique_names(grades: tuple[Grade, ...]) -> tuple[Grade, ...]:
    name = find_duplicate(grade.name.casefold() for grade in grades)
    if name:
        raise ValueError(f"two grades are named '{name}'")
    return grades


Grades = Annotated[
    tuple[Grade, ...], Field(min_length=1, max_length=MAX_GRADES), AfterValidator(_validate_unique_names)
]


class Recipe(Section):
    """Overrides that the PLC selects by number. An omitted key keeps the station's value."""

    baseline: str | None = None
    grades: Grades | None = None


class ModbusSettings(Section):
    host: str
    port: int = Field(default=502, ge=1, le=65535)

    @field_validator("host")
    @classmethod
    def _validate_ip_address(cls, host: str) -> str:
        try:
            return str(ip_address(host))
        except ValueError:
            raise ValueError("expected this device's IP address on the PLC's network, such as 192.168.0.20") from None


class LineSettings(Section):
    modbus: ModbusSettings | None = None
    shadow: bool = False
    numbering: Literal["plc", "station"] = "plc"
    deadline_ms: float = Field(default=500, ge=20, le=60_000)
    max_lag_ms: float = Field(default=80, ge=10, le=10_000, alias="most_lag_ms")
    grades: Grades = (Grade(name="pass"),)
    unsure_grade: ShortText | None = None
    recipes: dict[Annotated[int, Field(ge=1, le=65535)], Recipe] = Field(default_factory=dict)

    def list_all_grades(self) -> list[Grade]:
        """Return the station's grades, followed by those of every recipe."""
        return [*self.grades, *(grade for recipe in self.recipes.values() for grade in recipe.grades or ())]

    @model_validator(mode="after")
    def _validate_unsure_grade(self) -> Self:
        if self.unsure_grade and self.unsure_grade.casefold() in {
            grade.name.casefold() for grade in self.list_all_grades()
        }:
            raise create_key_error(
                "unsure_grade", "must differ from every other grade, because an unsure head never passes"
            )
        return self
