"""A strict YAML loader whose error messages name the file, the line and the key."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from leafwatch.errors import SettingsError, format_suggestion
from leafwatch.settings.fields import KEY_ERROR_TYPE, Section, ValidationContext

MAX_FILE_BYTES = 1_000_000
MAX_VALUE_COUNT = 10_000
MAX_NESTING_DEPTH = 20
MAX_PARSER_EVENTS_PER_VALUE = 3
CURLY_QUOTES = tuple("\u2018\u201c\u201d\u201e")
BOOLEAN_WORDS = ("true", "false", "on", "off", "yes", "no")

KeyPath = tuple[str | int, ...]


class YamlDocument:
    """Keeps scalars as strings until a field parses them, so `station: 007` and `site: no` keep their spelling."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._line_numbers: dict[KeyPath, int] = {(): 1}
        self._hint = ""  # appended to each error message
        content = self._read_file()
        offset = content.find("\N{NO-BREAK SPACE}".encode())
        if offset >= 0:
            line_number = _compute_line_number(content, offset)
            self._hint = f" (line {line_number} has a non-breaking space; replace it with an ASCII space)"
        root = self._parse_content(content)
        self._values = self._convert_node(root, ()) if root else {}

    def validate_as[SectionT: Section](self, section: type[SectionT]) -> SectionT:
        """Raises `SettingsError` with one line per distinct problem."""
        context = ValidationContext(base_directory=self.path.absolute().parent)
        try:
            return section.model_validate(self._values, context=context)
        except ValidationError as error:
            messages = [self.format_error(*_describe_validation_error(details)) for details in error.errors()]
            raise SettingsError("\n".join(dict.fromkeys(messages))) from None

    def format_error(self, key_path: Sequence[str | int], message: str) -> str:
        """Prefix `message` with the file, the key, and the line of the key or of its closest ancestor in the file."""
        located_path = tuple(key_path)
        while located_path not in self._line_numbers:
            located_path = located_path[:-1]
        dotted_key = ".".join(key for key in key_path if isinstance(key, str) and key != "[key]")
        if dotted_key:
            message = f"{_redact_password(dotted_key)}: {message}"
        return f"{self.path}, line {self._line_numbers[located_path]}: {message}{self._hint}"

    def _read_file(self) -> bytes:
        try:
            with self.path.open("rb") as file:
                content = file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise SettingsError(f"{self.path}: {error.strerror}") from error
        if len(content) > MAX_FILE_BYTES:
            raise SettingsError(f"{self.path}: over the limit of 1 MB for a settings file")
        return content

    def _parse_content(self, content: bytes) -> yaml.Node | None:
        try:
            self._check_size_limits(content)
            root: yaml.Node | None = yaml.compose(content, yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            # Not chained, because PyYAML's message quotes the line, which may contain a password.
            raise self._create_syntax_error(error) from None
        except yaml.reader.ReaderError as error:
            line_number = _compute_line_number(content, error.position)
            raise SettingsError(
                f"{self.path}, line {line_number}: not plain text ({error.reason}); save the file as UTF-8"
            ) from None
        return root

    def _check_size_limits(self, content: bytes) -> None:
        """Check the parser's event stream, because composing the nodes of a 1 MB file takes many seconds."""
        depth = 0
        for event_index, event in enumerate(yaml.parse(content, yaml.SafeLoader)):
            if isinstance(event, yaml.CollectionStartEvent):
                depth += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                depth -= 1
            if event_index > MAX_PARSER_EVENTS_PER_VALUE * MAX_VALUE_COUNT or depth > MAX_NESTING_DEPTH:
                raise self._create_size_error()

    def _create_size_error(self) -> SettingsError:
        return SettingsError(
            f"{self.path}: over the limit of {MAX_VALUE_COUNT} values or {MAX_NESTING_DEPTH} nesting levels, "
            "with aliases expanded"
        )

    def _create_syntax_error(self, error: yaml.MarkedYAMLError) -> SettingsError:
        message = error.problem
        if "'\\t'" in str(message):
            message = "a tab character; indent with spaces"
        elif isinstance(error, yaml.composer.ComposerError) and "alias" in str(message):
            message = "a value that starts with * needs quotes"
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        if error.context_mark and error.context_mark.line + 1 != line_number:
            message = f"{message} ({error.context} from line {error.context_mark.line + 1})"
        return SettingsError(f"{self.path}, line {line_number}: not valid YAML: {message}{self._hint}")

    def _create_error(self, key_path: KeyPath, message: str) -> SettingsError:
        return SettingsError(self.format_error(key_path, message))

    def _convert_node(self, node: yaml.Node, key_path: KeyPath) -> object:
        """Convert `node` to dicts, lists and strings, and record the line number of each key path."""
        if len(self._line_numbers) > MAX_VALUE_COUNT or len(key_path) > MAX_NESTING_DEPTH:
            raise self._create_size_error()
        if isinstance(node, yaml.MappingNode):
            return self._convert_mapping(node, key_path)
        if isinstance(node, yaml.SequenceNode):
            for index, item in enumerate(node.value):
                self._line_numbers[*key_path, index] = item.start_mark.line + 1
            return [self._convert_node(item, (*key_path, index)) for index, item in enumerate(node.value)]
        assert isinstance(node, yaml.ScalarNode)
        if not node.tag.startswith("tag:yaml.org,2002:"):
            raise self._create_error(key_path, "a value that starts with ! needs quotes")
        if not node.style and node.value.startswith(CURLY_QUOTES):
            raise self._create_error(key_path, "curly quotes would become part of the value; use ASCII quotes")
        return node.value

    def _convert_mapping(self, node: yaml.MappingNode, key_path: KeyPath) -> dict[str, object]:
        mapping: dict[str, object] = {}
        for key_node, value_node in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                raise self._create_error(key_path, "a key must be a scalar, not a list or mapping")
            key = key_node.value
            child_path = (*key_path, key)
            previous_line_number = self._line_numbers.get(child_path)
            self._line_numbers[child_path] = key_node.start_mark.line + 1
            if previous_line_number:
                raise self._create_error(child_path, f"duplicate key; it is already set on line {previous_line_number}")
            if value_node.tag != "tag:yaml.org,2002:null":
                mapping[key] = self._convert_node(value_node, child_path)
                continue
            if ":" in key:  # {port:1883}
                raise self._create_error(key_path, f"put a space after the colon of '{key.split(':')[0]}'")
            if key == "password":
                raise self._create_error(child_path, "is blank; a value that starts with # or & needs quotes")
            if "password" in mapping and node.flow_style:  # `key` may be the rest of the password: do not print it
                raise self._create_error((*key_path, "password"), "a value with a comma needs quotes")
            mapping[key] = None
        return mapping


def _describe_validation_error(details: ErrorDetails) -> tuple[list[str | int], str]:
    """Translate a pydantic error to a key path and a message in YAML's terms."""
    key_path: list[str | int] = list(details["loc"])
    if key_path[:1] == ["source"] and len(key_path) > 1:
        del key_path[1]  # pydantic inserts the union's tag, `source.kind`
    context = details.get("ctx", {})
    value = details["input"]
    if isinstance(value, str):
        value = _redact_password(value)
    match details["type"]:
        case error_type if error_type == KEY_ERROR_TYPE:
            return [*key_path, *context["key_path"]], details["msg"]
        case "missing":
            return key_path, "has too few values" if isinstance(key_path[-1], int) else "is missing"
        case "union_tag_not_found":
            similar_keys = get_close_matches("kind", value if isinstance(value, dict) else (), n=1)
            if similar_keys:
                return [*key_path, similar_keys[0]], "unknown key; did you mean 'kind'?"
            return key_path, "requires the key 'kind': folder, video, simulator or genicam"
        case "union_tag_invalid":
            return [*key_path, "kind"], _describe_invalid_choice(context["tag"], context["expected_tags"])
        case "literal_error":
            return key_path, _describe_invalid_choice(value, context["expected"])
        case "bool_parsing":
            return key_path, _describe_invalid_choice(value, str(BOOLEAN_WORDS))
        case "model_type" | "model_attributes_type" | "dict_type":
            return key_path, "expected a mapping: lines of 'key: value', with a space after each colon"
        case "tuple_type":
            return key_path, "expected a list: lines that start with '- ', or [one, two]"
        case "value_error":
            return key_path, str(context["error"])
        case _:
            message = details["msg"].replace("Input should", "should").split(", unable")[0]
            if isinstance(value, str) and "password" not in key_path:
                message += f", not '{value}'"
            return key_path, message


def _describe_invalid_choice(value: object, quoted_choices: str) -> str:
    choices = re.findall(r"'([^']*)'", quoted_choices)
    return f"'{value}' is not allowed; {format_suggestion(str(value), choices)}"


def _redact_password(text: str) -> str:
    """Remove what follows "password": a missing colon or wrong indent can merge it into another key or value."""
    return re.sub(r"(?is)(passw\w*)\W.*", r"\1 ...", text)


def _compute_line_number(content: bytes, offset: int) -> int:
    return content.count(b"\n", 0, offset) + 1
