"""JSON Schemas of the YAML files, for editors. They accept every valid spelling; the station is stricter."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from leafwatch.settings.fields import Section
from leafwatch.settings.layout import Layout
from leafwatch.settings.profiles import CameraProfile, LightProfile
from leafwatch.settings.schema import Settings
from leafwatch.settings.yaml_document import BOOLEAN_WORDS

MODELS_BY_FILE_KIND: dict[str, type[Section]] = {
    "settings": Settings,
    "light": LightProfile,
    "camera": CameraProfile,
    "layout": Layout,
}


class _YamlSchemaGenerator(GenerateJsonSchema):
    """Describes values as an editor's YAML parser sees them: `007` is a number there, and a blank value is null."""

    def str_schema(self, schema: Any) -> JsonSchemaValue:
        return super().str_schema(schema) | {"type": ["string", "number", "boolean"]}

    def bool_schema(self, schema: Any) -> JsonSchemaValue:
        string_spellings = [word for word in BOOLEAN_WORDS if word not in ("true", "false")]
        return {"enum": [True, False, *string_spellings]}

    def literal_schema(self, schema: Any) -> JsonSchemaValue:
        choices = schema["expected"]
        numeric_choices = [int(choice) for choice in choices if choice.isdecimal()]
        return {"enum": [*choices, *numeric_choices]}

    def tuple_schema(self, schema: Any) -> JsonSchemaValue:
        array_schema = super().tuple_schema(schema)
        item_schema: Any = array_schema.get("items", {})
        accepts_single_item = item_schema.get("type", "array") not in ("array", "number")
        return {"anyOf": [array_schema, item_schema]} if accepts_single_item else array_schema

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        section_schema: JsonSchemaValue = super().model_schema(schema)
        section_schema["additionalProperties"] = False
        if "kind" in section_schema["properties"]:
            section_schema["required"] = ["kind", *section_schema.get("required", ())]
        return section_schema

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        """Allow null for each field that has a default, because a blank key takes its default."""
        field_schema: Any = super().default_schema(schema)
        default = field_schema.pop("default", None)
        alternatives = list(field_schema.get("anyOf", [field_schema]))
        if {"type": "null"} not in alternatives:
            alternatives.append({"type": "null"})
        if default is None:
            return {"anyOf": alternatives}
        return {"anyOf": alternatives, "default": default}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def build_json_schema(kind: str) -> JsonSchemaValue:
    """Return the schema of one kind of file. `kind` is a key of `MODELS_BY_FILE_KIND`."""
    schema = MODELS_BY_FILE_KIND[kind].model_json_schema(schema_generator=_YamlSchemaGenerator)
    return {"$schema": _YamlSchemaGenerator.schema_dialect, **schema, "title": f"leafwatch {kind}"}
