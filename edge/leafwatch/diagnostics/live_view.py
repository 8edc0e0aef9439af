"""`leafwatch check --live`: serves the camera's frames and their focus and exposure measurements on loopback."""

import base64
import json
import secrets
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from pathlib import Path
from socketserver import TCPServer
from threading import Lock, Thread
from typing import Any

import cv2

from leafwatch.calibration.roi import clip_roi
from leafwatch.calibration.scale import measure_scale
from leafwatch.control.client import ControlClient, open_control_client
from leafwatch.errors import InputError, LeafwatchError
from leafwatch.geometry import Box, Image
from leafwatch.settings.loader import StationConfig, load_station_config
from leafwatch.signals import install_signal_handlers
from leafwatch.vision.correction import ImageCorrection
from leafwatch.vision.quality import CLIPPED_LEVEL, MIN_EDGE_CONTRAST, measure_highlight_level, measure_sharpness

CLIPPED_COLOR_RGB = (255, 0, 255)
ROI_COLOR_RGB = (0, 220, 255)
EDGE_OFFSET_PX = 16
JPEG_QUALITY = 85


class LiveView:
    def __init__(self, client: ControlClient, config: StationConfig, marker_mm: float | None) -> None:
        self._client = client
        self._settings = config.settings
        self._marker_mm = marker_mm
        self._correction = ImageCorrection(config.light)
        self._lock = Lock()

    def capture_view(self) -> dict[str, Any]:
        """Return the JSON object that live_view.html displays. Thread-safe."""
        with self._lock:
            try:
                return self._build_view()
            except LeafwatchError as error:
                return {"error": str(error)}

    def close(self) -> None:
        """Block all later requests: none may be using the camera or OpenCV while the interpreter exits."""
        self._lock.acquire()

    def _build_view(self) -> dict[str, Any]:
        image = self._correction(self._client.get_current_frame().image).copy()
        region = clip_roi(Box(*self._settings.roi) if self._settings.roi else None, image)
        region_image = image[region.slices]
        red, green, blue = cv2.split(region_image)
        clipped_mask = cv2.max(cv2.max(red, green), blue) >= CLIPPED_LEVEL
        edge_contrast = measure_highlight_level(cv2.absdiff(green[:, EDGE_OFFSET_PX:], green[:, :-EDGE_OFFSET_PX]))
        mm_per_px, scale_description = self._measure_scale(image)
        view = {
            "sharpness": round(measure_sharpness(region_image), 3) if edge_contrast >= MIN_EDGE_CONTRAST else None,
            "min_sharpness": self._settings.quality.min_sharpness,
            "clipped_fraction": round(float(clipped_mask.mean()), 4),
            "brightness": max(measure_highlight_level(region_image, channel) for channel in range(3)),
            "min_brightness": self._settings.quality.min_brightness,
            "mm_per_px": mm_per_px,
            "scale_description": scale_description,
        }
        region_image[clipped_mask] = CLIPPED_COLOR_RGB
        if region != Box.from_image(image):
            cv2.rectangle(image, region[:2], region[2:], ROI_COLOR_RGB, 2)
        bgr_image = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
        _, jpeg = cv2.imencode(".jpg", bgr_image, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
        return view | {"jpeg": base64.b64encode(jpeg.tobytes()).decode()}

    def _measure_scale(self, image: Image) -> tuple[float | None, str]:
        """Return the millimeters per pixel, and where the value comes from or why it is unknown."""
        if self._marker_mm:
            try:
                return measure_scale(image, self._marker_mm), "from the marker"
            except InputError as error:
                return None, str(error)
        if self._settings.mm_per_px:
            return self._settings.mm_per_px, "from the settings"
        return None, "show a marker, with --marker-mm"


class _LiveViewServer(ThreadingHTTPServer):
    def __init__(self, port: int, view: LiveView) -> None:
        super().__init__(("127.0.0.1", port), _RequestHandler)
        self.view = view
        # The path is a secret, because other users of this device and pages from other sites can reach loopback too.
        self.base_path = f"/{secrets.token_urlsafe(12)}/"

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # skips HTTPServer's DNS lookup of its own name


class _RequestHandler(BaseHTTPRequestHandler):
    server: _LiveViewServer

    def do_GET(self) -> None:
        if self.path == self.server.base_path:
            page = files("leafwatch.diagnostics") / "live_view.html"
            self._send_body("text/html; charset=utf-8", page.read_bytes())
        elif self.path == f"{self.server.base_path}view":
            self._send_body("application/json", json.dumps(self.server.view.capture_view()).encode())
        else:
            self.send_error(HTTPStatus.NOT_FOUND, "Open the full URL that `leafwatch check` printed")

    def log_message(self, *_: object) -> None:
        pass

    def _send_body(self, content_type: str, body: bytes) -> None:
        with suppress(ConnectionError):
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", content_type)
            self.send_header("Cache-Control", "no-store")
            self.end_headers()
            self.wfile.write(body)


def serve_live_view(settings_path: Path, port: int, marker_mm: float | None) -> None:
    """Print the page's URL, and serve it until SIGINT or SIGTERM."""
    config = load_station_config(settings_path)
    stop = install_signal_handlers()
    with open_control_client(config) as client:
        view = LiveView(client, config, marker_mm)
        with _LiveViewServer(port, view) as server:
            print(f"http://127.0.0.1:{server.server_address[1]}{server.base_path}", flush=True)
            Thread(target=server.serve_forever, daemon=True).start()
            stop.wait()
            server.shutdown()
            view.close()
