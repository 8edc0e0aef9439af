"""The CSV file beside a trained model that lists the split and SHA-256 digest of each image."""

import csv
import io
from pathlib import Path

from leafwatch_train.data.formats.validation import read_text
from leafwatch_train.data.input_errors import attribute_errors
from leafwatch_train.data.split import SplitDataset


def write_split_file(model_path: Path, dataset: SplitDataset) -> None:
    with _get_split_path(model_path).open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["file", "part", "sha256"])
        for split, samples in dataset.samples_by_split.items():
            for sample in samples:
                # The leading ./ keeps a spreadsheet from evaluating a file name as a formula.
                relative_path = f"./{sample.image_path.relative_to(dataset.root)}"
                writer.writerow([relative_path, split, dataset.digests[sample.image_path]])


def read_train_digests(model_path: Path) -> set[str] | None:
    """Return the digests of the model's training images, or None if it has no split file."""
    path = _get_split_path(model_path)
    if not path.is_file():
        return None
    with attribute_errors(path):
        rows = csv.DictReader(io.StringIO(read_text(path)))
        return {row["sha256"] for row in rows if row["part"] == "train"}


def _get_split_path(model_path: Path) -> Path:
    return model_path.with_name(f"{model_path.stem}-split.csv")
