"""Generates a station's MQTT messages, with the structure and size of real ones, without a camera or models."""

import io
import json
import random
from datetime import UTC, datetime

from PIL import Image

SHA256 = "5be0" * 16
PROVENANCE = {"settings_sha256": SHA256, "models_sha256": dict.fromkeys(("segment", "classify", "detect"), SHA256)}
MODEL_LABELS = {"classify": ["potassium", "calcium", "magnesium"], "detect": ["decayed", "tipburn"]}
PLANT_BOX = [116, 66, 300, 250]
EVIDENCE_BOX = [100, 50, 316, 266]
TRAITS = {
    "diameter_px": 203,
    "area_mm2": 6210.5,
    "diameter_mm": 101.5,
    "greenness": 0.52,
    "yellow_share": 0.004,
    "brown_share": 0.01,
}
MAGNESIUM = {"kind": "deficiency", "label": "magnesium", "score": 0.97, "tested_on_real": False}
TIPBURN = {"label": "tipburn", "score": 0.81, "box": [200, 120, 240, 150], "tested_on_real": True, "faint": False}
FIELDS_BY_CONDITION = {
    "healthy": {"verdict": "healthy"},
    "magnesium": {"verdict": "affected", "diagnosis": MAGNESIUM},
    "tipburn": {"verdict": "affected", "defects": [TIPBURN]},
    "novel": {"verdict": "unsure", "reason": "unfamiliar", "heat": [[40, 120], [60, 90]]},
    "ambiguous": {"verdict": "unsure", "reason": "ambiguous"},
    "blurred": {"verdict": "unsure", "reason": "blurred"},
}
PLANT_DEFAULTS = {
    **dict.fromkeys(("patrol_id", "location", "unlocated", "rack", "level", "slot", "tray", "tray_slot", "zone")),
    **dict.fromkeys(("cultivar", "trigger_id", "evidence", "evidence_box", "reason", "diagnosis", "baseline", "heat")),
    "source": "MER-125-30GC 0042#1187",
    "box": PLANT_BOX,
    "width": 1292,
    "height": 964,
    "area_px": 24842,
    "cut": False,
    "views": 3,
    "defects": [],
    "overlapping": False,
    "not_checked": [],
    "affected_share": 0.0,
    "severity": {},
    "traits": TRAITS,
    "first_seen": None,
    "since": {},
    "also_slots": [],
}


def make_jpeg(color="green", size=(216, 216)):
    buffer = io.BytesIO()
    Image.new("RGB", size, color).save(buffer, "JPEG")
    return buffer.getvalue()


class FakeStation:
    """Each `make_*` method returns a topic and a payload. Keyword arguments override fields of the payload."""

    def __init__(self, name="robot-1", stream=None, site="farm"):
        self.name = name
        self.rng = random.Random(f"{name} {stream}")
        self.envelope = {"schema": 1, "site": site, "station": name, "stream": stream or self.generate_id()}
        self.topic = f"leafwatch/{site}/{name}"
        self.seq = 0
        self.time = None  # the time of new events; None is the current time

    def generate_id(self):
        return f"{self.rng.getrandbits(128):032x}"

    def make_event(self, event_type, **fields):
        self.seq += 1
        event = {
            **self.envelope,
            "id": self.generate_id(),
            "seq": self.seq,
            "time": (self.time or datetime.now(UTC)).isoformat(),
            **PROVENANCE,
            "type": event_type,
            **fields,
        }
        return f"{self.topic}/events/{event_type}", json.dumps(event, separators=(",", ":")).encode()

    def make_plant(self, condition="healthy", image_name=None, **fields):
        plant = PLANT_DEFAULTS | {"plant_id": self.generate_id()} | FIELDS_BY_CONDITION[condition]
        if image_name:
            plant |= {"evidence": image_name, "evidence_box": EVIDENCE_BOX}
        return self.make_event("plant", **plant | fields)

    def make_slot_observation(self, slot, patrol_id, condition="healthy", rack="1", level=1, **fields):
        """Return a plant event, or a slot event if `condition` is "empty"."""
        zone = f"rack {rack}, level {level}"
        location = {
            "patrol_id": patrol_id,
            "rack": rack,
            "level": level,
            "slot": slot,
            "zone": zone,
            "location": f"{zone}, slot {slot}",
        }
        if condition == "empty":
            return self.make_event("slot", state="empty", **location | fields)
        plant_id = f"{self.name}-{rack}-{level}-{slot}"
        return self.make_plant(condition, **{"plant_id": plant_id} | location | fields)

    def make_head(self, cause=None, findings=(), plant_ids=(), **fields):
        """Return a sorting line's scene event. With a `cause`, the head is rejected."""
        head = {
            "source": "camera",
            "trigger_id": str(self.seq),
            "reason": None,
            "error": None,
            "plant_ids": plant_ids,
            "grade": "reject" if cause else "A",
            "passed": not cause,
            "cause": cause,
            "findings": findings,
            "verdict": "affected" if findings else "healthy",
        }
        return self.make_event("scene", **head | fields)

    def make_alert(self, state="raised", condition="finding", zone="rack 1, level 1", label="magnesium", **fields):
        message = f"{zone}: {label} on 6 of 50 plants. Check the dosing."
        alert = {"state": state, "condition": condition, "zone": zone, "label": label, "message": message}
        return self.make_event("alert", **alert | fields)

    def make_patrol(self, patrol_id, started, racks=(), **coverage):
        """Return the start of a patrol or, with coverage counts, its end."""
        state = "ended" if coverage else "started"
        return self.make_event(
            "patrol", patrol_id=patrol_id, state=state, started=started.isoformat(), racks=racks, **coverage
        )

    def make_image(self, name, jpeg=None):
        return f"{self.topic}/evidence/{name}", jpeg or make_jpeg()

    def make_status(self, **fields):
        status = {
            **self.envelope,
            "state": "online",
            "time": datetime.now(UTC).isoformat(),
            "labels": MODEL_LABELS,
            "seq": self.seq,
            "sent_seq": self.seq,
            "oldest_seq": 1,
            "backlog": 0,
            "frames_per_s": 30,
            "plants": self.seq,
            **fields,
        }
        return f"{self.topic}/status", json.dumps(status).encode()

    def make_last_will(self):
        status = self.envelope | {"state": "offline", "reason": "connection_lost"}
        return f"{self.topic}/status", json.dumps(status).encode()
