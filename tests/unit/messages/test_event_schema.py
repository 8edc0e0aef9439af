import json
from pathlib import Path

from leafwatch.messages.events import build_event_schema

SCHEMA_PATH = Path(__file__).parents[3] / "docs/event.schema.json"


def test_published_schema_matches_the_event_models():
    assert build_event_schema() == json.loads(SCHEMA_PATH.read_text()), "run `make schema`"
