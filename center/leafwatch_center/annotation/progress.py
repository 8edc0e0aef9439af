"""How many more reviewed plants each label needs for training."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import Connection, func, select

from leafwatch_center.annotation.reviews import HEALTHY_LABEL
from leafwatch_center.database.tables import boxes, pictures, reviews
from leafwatch_center.repositories.stations import Station

MIN_PLANTS_PER_LABEL = 10  # enough to train on a label, and still hold some plants out

TaskName = Literal["classify", "detect"]


@dataclass(frozen=True)
class LabelProgress:
    task: TaskName
    label: str
    pictures: int
    plants: int
    needs: int  # the number of further plants that must be reviewed
    is_in_use: bool  # true if a station's model has this label


@dataclass(frozen=True)
class ReviewProgress:
    waiting: int
    reviewed: int
    labels: list[LabelProgress]


def compute_review_progress(connection: Connection, stations: Iterable[Station]) -> ReviewProgress:
    classify_labels = [HEALTHY_LABEL]
    detect_labels: list[str] = []
    for station in stations:
        if station.status and station.status.labels:
            classify_labels += [label.lower() for label in station.status.labels.get("classify", ())]
            detect_labels += [label.lower() for label in station.status.labels.get("detect", ())]
    return ReviewProgress(
        waiting=connection.execute(select(func.count()).where(pictures.c.queued.is_not(None))).scalar_one(),
        reviewed=connection.execute(select(func.count()).select_from(reviews)).scalar_one(),
        labels=[
            *_list_label_progress(connection, "classify", classify_labels),
            *_list_label_progress(connection, "detect", detect_labels),
        ],
    )


def _list_label_progress(connection: Connection, task: TaskName, model_labels: Sequence[str]) -> list[LabelProgress]:
    """List the models' labels first, then the other reviewed labels alphabetically."""
    count_columns = func.count(reviews.c.picture_id.distinct()), func.count(reviews.c.plant_id.distinct())
    if task == "classify":
        query = select(reviews.c.label, *count_columns).where(reviews.c.label.is_not(None)).group_by(reviews.c.label)
    else:
        query = select(boxes.c.label, *count_columns).join(reviews).group_by(boxes.c.label)
    counts = {label: (image_count, plant_count) for label, image_count, plant_count in connection.execute(query)}
    progress = []
    for label in dict.fromkeys([*model_labels, *sorted(counts)]):
        image_count, plant_count = counts.get(label, (0, 0))
        missing_count = max(0, MIN_PLANTS_PER_LABEL - plant_count)
        progress.append(LabelProgress(task, label, image_count, plant_count, missing_count, label in model_labels))
    return progress
