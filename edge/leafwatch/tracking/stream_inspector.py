"""The per-frame stream loop of the station, `inspect` and `calibrate healthy`: correct, segment, track."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from leafwatch.capture.source import Frame
from leafwatch.geometry import Image
from leafwatch.tracking.background_gate import BackgroundGate
from leafwatch.tracking.track import Odometry, TrackResult
from leafwatch.tracking.tracker import Tracker
from leafwatch.vision.analyzer import PlantAnalyzer
from leafwatch.vision.correction import ImageCorrection
from leafwatch.vision.result import PlantResult
from leafwatch.vision.types import Plant, SegmentationResult


@dataclass(frozen=True)
class StreamUpdate:
    frame: Frame  # with its image corrected
    segmentation: SegmentationResult
    results: list[TrackResult]  # the plants whose verdict became final in this frame


class StreamInspector:
    """Holds the state of one stream. Not thread-safe."""

    def __init__(
        self,
        analyzer: PlantAnalyzer,
        correction: ImageCorrection,
        *,
        waits_for_motion: bool = False,
        reports_returns: bool = False,
        segment_plants: Callable[[Image], SegmentationResult] | None = None,
    ) -> None:
        """`Tracker` has the flags. `segment_plants` replaces the default segmentation and its background gate."""
        self._analyzer = analyzer
        self._correction = correction
        self._background_gate = BackgroundGate()
        self._segment_plants = segment_plants or self._segment_unless_empty
        self._tracker = Tracker(self._analyze_plants, waits_for_motion, reports_returns)

    @property
    def odometry(self) -> Odometry:
        return self._tracker.odometry

    @property
    def is_parked(self) -> bool:
        """While True, no plant is tracked. It becomes False when the image moves or the scene changes."""
        return self._tracker.is_parked

    @is_parked.setter
    def is_parked(self, is_parked: bool) -> None:
        self._tracker.is_parked = is_parked

    def reconfigure(self, analyzer: PlantAnalyzer, correction: ImageCorrection) -> None:
        """Apply from the next frame on. The tracks are kept, so plants in view are not reported again."""
        self._analyzer = analyzer
        self._correction = correction

    def process_frame(self, frame: Frame) -> StreamUpdate:
        """Process the stream's next frame, whose image must be uncorrected."""
        frame = replace(frame, image=self._correction(frame.image))
        segmentation = self._segment_plants(frame.image)
        return StreamUpdate(frame, segmentation, self._tracker.update(frame, segmentation))

    def finish(self) -> list[TrackResult]:
        """End the current scene, and return its unreported plants. More frames may follow."""
        return self._tracker.finish()

    def _segment_unless_empty(self, image: Image) -> SegmentationResult:
        return self._background_gate.segment_plants(self._analyzer, image)

    def _analyze_plants(self, image: Image, plants: Sequence[Plant]) -> list[PlantResult]:
        return self._analyzer.analyze_plants(image, plants)
