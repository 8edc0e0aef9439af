"""The center shares the `messages` package with the station, and must parse events without the vision stack."""

import subprocess
import sys

PARSE_MESSAGES_SCRIPT = """
import sys

from leafwatch.messages.commands import COMMAND_ADAPTER
from leafwatch.messages.events import EVENT_ADAPTER

COMMAND_ADAPTER.validate_json('{"type": "trigger", "id": "1", "slot": 2}')
EVENT_ADAPTER.validate_json('''{
    "type": "alert", "site": "farm", "station": "robot-1", "stream": "s", "id": "1", "seq": 1,
    "time": "2027-01-01T00:00:00Z", "condition": "camera", "state": "raised", "message": "disconnected"
}''')
print(*sys.modules)
"""


def test_parsing_messages_imports_neither_opencv_nor_onnxruntime():
    imported_modules = subprocess.check_output([sys.executable, "-c", PARSE_MESSAGES_SCRIPT], text=True).split()
    assert "cv2" not in imported_modules
    assert "onnxruntime" not in imported_modules
