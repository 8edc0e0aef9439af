"""One annotated image, independent of its annotation format."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from leafwatch.geometry import Image, Mask
from leafwatch.image_io import read_photo
from leafwatch.inference.session import count_usable_cores
from leafwatch.progress import track_progress
from leafwatch.simulator.symptoms import LabeledBox
from leafwatch_train.data.input_errors import ErrorCollector, attribute_errors

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
PENDING_RESULTS_PER_CORE = 8


@dataclass(frozen=True)
class Sample:
    """Holds the annotation for one task. Boxes are in pixels of the image after its EXIF rotation."""

    image_path: Path
    label: str | None = None
    labeled_boxes: tuple[LabeledBox, ...] = ()
    draw_instances: Callable[[], Mask] | None = None  # 0 for background and n for the nth plant, at the image's size

    @property
    def labels(self) -> list[str]:
        return [self.label] if self.label else [labeled.label for labeled in self.labeled_boxes]

    def with_label_spelling(self, spellings: Mapping[str, str]) -> Sample:
        """`spellings` is keyed by case-folded label."""

        def get_spelling(label: str) -> str:
            return spellings.get(label.casefold(), label)

        labeled_boxes = tuple(LabeledBox(get_spelling(labeled.label), labeled.box) for labeled in self.labeled_boxes)
        return replace(self, label=self.label and get_spelling(self.label), labeled_boxes=labeled_boxes)

    def load_image(self) -> Image:
        with attribute_errors(self.image_path):
            return read_photo(self.image_path)


@dataclass(frozen=True)
class BoxedImage:
    image: Image
    labeled_boxes: tuple[LabeledBox, ...]


def map_samples[Result](
    samples: Sequence[Sample], function: Callable[[Sample], Result], description: str
) -> Iterator[Result]:
    """Apply `function` on all cores, and yield the results in order. `description` labels the progress bar.

    Raises:
        InputError: After the last sample, listing the samples for which `function` raised it.
    """
    errors = ErrorCollector()
    core_count = count_usable_cores()
    chunk_size = PENDING_RESULTS_PER_CORE * core_count

    def generate_results() -> Iterator[Result]:
        with ThreadPoolExecutor(core_count) as pool:
            for start in range(0, len(samples), chunk_size):
                futures = [pool.submit(function, sample) for sample in samples[start : start + chunk_size]]
                for future in futures:
                    with errors.collect_errors():
                        yield future.result()

    yield from track_progress(generate_results(), description, len(samples))
    errors.raise_collected()
