"""A source that decodes a video file at the consumer's pace, without dropping frames."""

import os
from collections.abc import Generator
from pathlib import Path
from threading import Event

import cv2

from leafwatch.capture.source import Capture, CaptureFailure, Frame, Source
from leafwatch.errors import InputError
from leafwatch.image_io import check_pixel_count
from leafwatch.settings.schema import VideoSettings

VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv"})
MIN_DECODED_FRACTION = 0.9  # the frame count in a container's header is only an estimate

os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "0")


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES and path.is_file()


class VideoSource(Source):
    def __init__(self, settings: VideoSettings) -> None:
        self._settings = settings
        video = self._open_video()
        self._header_frame_count = max(0, int(video.get(cv2.CAP_PROP_FRAME_COUNT)))
        video.release()
        if self._header_frame_count and not settings.loop:
            self.capture_count = self._header_frame_count

    def _open_video(self) -> cv2.VideoCapture:
        path = self._settings.path
        video = cv2.VideoCapture(os.fsencode(path.absolute()), cv2.CAP_FFMPEG)  # type: ignore[call-overload]
        if not video.isOpened():
            raise InputError(f"{path.name} is not a readable video: it is empty, truncated or in an unknown format")
        check_pixel_count(int(video.get(cv2.CAP_PROP_FRAME_WIDTH)), int(video.get(cv2.CAP_PROP_FRAME_HEIGHT)))
        return video  # type: ignore[no-any-return]

    def read_captures(self, stop: Event) -> Generator[Capture]:
        name = os.fsencode(self._settings.path.name).decode(errors="replace")
        while True:
            video = self._open_video()
            frame_count = 0
            try:
                while True:
                    is_decoded, image_bgr = video.read()
                    if not is_decoded:
                        break
                    if stop.is_set():
                        return
                    yield Frame(cv2.cvtColor(image_bgr, cv2.COLOR_BGR2RGB), f"{name}#{frame_count}", is_still=False)
                    frame_count += 1
            finally:
                video.release()
            if frame_count == 0 or frame_count < MIN_DECODED_FRACTION * self._header_frame_count:
                yield CaptureFailure(
                    name, f"the video is truncated: {frame_count} of {self._header_frame_count} frames could be read"
                )
                return
            if not self._settings.loop:
                return
