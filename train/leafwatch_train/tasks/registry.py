"""The training tasks by name."""

from collections.abc import Mapping
from typing import Any

from leafwatch.model_card import Task
from leafwatch_train.tasks.base import TrainingTask
from leafwatch_train.tasks.classification import ClassificationTask
from leafwatch_train.tasks.detection import DetectionTask
from leafwatch_train.tasks.segmentation import SegmentationTask

AnyTask = TrainingTask[Any, Any]

# In the order in which to test a dataset's format: directories of boxes or masks can look like class directories.
TASKS: Mapping[Task, AnyTask] = {
    task.name: task for task in (DetectionTask(), SegmentationTask(), ClassificationTask())
}
