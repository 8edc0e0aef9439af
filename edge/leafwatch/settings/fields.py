"""The base class of settings sections, and the constrained field types that they share."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, model_validator
from pydantic_core import PydanticCustomError

from leafwatch.errors import format_suggestion

KEY_ERROR_TYPE = "section_key_error"


@dataclass(frozen=True)
class ValidationContext:
    """The `context` argument of `Section.model_validate`.

    Attributes:
        base_directory: The directory against which relative paths are resolved.
        check_paths: Whether referenced files must exist. Those of the last known good settings may have been deleted.
    """

    base_directory: Path = Path()
    check_paths: bool = True


class Section(BaseModel):
    """A mapping in a YAML file. A field with an alias is read and serialized by that alias only."""

    model_config = ConfigDict(
        frozen=True, allow_inf_nan=False, validate_default=True, serialize_by_alias=True, defer_build=True
    )

    @classmethod
    def list_keys(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @model_validator(mode="before")
    @classmethod
    def _validate_keys(cls, values: Any) -> Any:
        """Reject unknown keys with a suggestion, which extra="forbid" cannot give. A blank key takes its default."""
        if not isinstance(values, dict):
            return values
        known_keys = cls.list_keys()
        for key in values:
            if key not in known_keys:
                raise create_key_error(key, f"unknown key; {format_suggestion(key, known_keys)}")
        return {key: value for key, value in values.items() if value is not None}


def create_key_error(key: str | tuple[str | int, ...], message: str) -> PydanticCustomError:
    """Create an error that a section's validator attributes to a nested key: "light.driver", ("racks", 2, "name")."""
    key_path = key.split(".") if isinstance(key, str) else key
    return PydanticCustomError(KEY_ERROR_TYPE, "{message}", {"key_path": key_path, "message": message})


def find_duplicate[Value](values: Iterable[Value]) -> Value | None:
    return next((value for value, count in Counter(values).items() if count > 1), None)


def _get_context(info: ValidationInfo) -> ValidationContext:
    return info.context or ValidationContext()


def _reject_empty_string(value: object) -> object:
    if value == "":
        raise ValueError("is empty")
    return value


def _resolve_path(path: Path, info: ValidationInfo) -> Path:
    try:
        return _get_context(info).base_directory / path.expanduser()
    except RuntimeError as error:
        raise ValueError(f"cannot determine the home directory for '{path.parts[0]}'") from error


def _validate_file_exists(path: Path, info: ValidationInfo) -> Path:
    if _get_context(info).check_paths and not path.is_file():
        raise ValueError(f"no such file: {path}")
    return path


def _validate_directory_exists(path: Path, info: ValidationInfo) -> Path:
    if _get_context(info).check_paths and not path.is_dir():
        raise ValueError(f"no such directory: {path}")
    return path


def _validate_topic_level(name: str) -> str:
    if set(name) & set("/+#") or not name.isprintable() or name != name.strip():
        raise ValueError(
            "must be one level of an MQTT topic: no /, +, # or control characters, and no leading or trailing space"
        )
    return name


def _wrap_in_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _validate_printable(text: str) -> str:
    if not text.isprintable():
        raise ValueError("contains a line break or an unprintable character; retype the value")
    return text


Item = TypeVar("Item")  # a `type` statement would add the alias's name to the JSON Schema
OneOrMore = Annotated[tuple[Item, ...], BeforeValidator(_wrap_in_list)]
ShortText = Annotated[str, Field(min_length=1, max_length=64), AfterValidator(_validate_printable)]
LocalPath = Annotated[Path, BeforeValidator(_reject_empty_string), AfterValidator(_resolve_path)]
ExistingFile = Annotated[LocalPath, AfterValidator(_validate_file_exists)]
ExistingDirectory = Annotated[LocalPath, AfterValidator(_validate_directory_exists)]
TopicLevel = Annotated[str, Field(min_length=1, max_length=64), AfterValidator(_validate_topic_level)]
UnitFraction = Annotated[float, Field(ge=0, le=1)]
