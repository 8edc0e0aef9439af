"""The simulator as a source: single heads, or a belt or raft that moves past the camera."""

import itertools
import time
from collections.abc import Generator, Iterator
from threading import Event

import numpy as np

from leafwatch.capture.source import Capture, Frame, Source, yield_idle_ticks
from leafwatch.geometry import Image
from leafwatch.settings.schema import SimulatorSettings
from leafwatch.simulator.scene import FRAME_SIZE, draw_background, draw_scene

STEP_PX = 19  # horizontal motion between consecutive frames


class SimulatedSource(Source):
    """The ground truth of scene n is `draw_scene(seed, layout, n, sick_share).plants`."""

    def __init__(self, settings: SimulatorSettings) -> None:
        self._settings = settings

    def read_captures(self, stop: Event) -> Generator[Capture | None]:
        is_still = self._settings.layout == "head"
        images = self._render_scenes() if is_still else self._render_scrolling_frames()
        next_frame_s = time.monotonic()
        for frame_number, image in enumerate(images):
            yield from yield_idle_ticks(stop, next_frame_s - time.monotonic())
            if stop.is_set():
                return
            next_frame_s = max(next_frame_s + 1 / self._settings.frame_rate, time.monotonic())
            yield Frame(image, f"simulator#{frame_number}", is_still)

    def _render_scenes(self) -> Iterator[Image]:
        settings = self._settings
        for index in itertools.islice(itertools.count(), settings.scenes):
            yield draw_scene(settings.seed, settings.layout, index, settings.sick_share).image

    def _render_scrolling_frames(self) -> Iterator[Image]:
        background = draw_background(np.random.default_rng(self._settings.seed), self._settings.layout, FRAME_SIZE)
        scenes = itertools.chain([background], self._render_scenes(), [background])
        for left_scene, right_scene in itertools.pairwise(scenes):
            for offset in range(0, FRAME_SIZE[0], STEP_PX):
                yield np.hstack([left_scene[:, offset:], right_scene[:, :offset]])
