"""The center's import-time dependencies."""

import subprocess
import sys


def test_center_does_not_import_opencv_or_onnxruntime():
    program = "import sys, leafwatch_center.service; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "leafwatch_center.messages.parsing" in modules
    assert "cv2" not in modules
    assert "onnxruntime" not in modules
