import re

import numpy as np
import pytest

from leafwatch.inference.model import load_model
from leafwatch_train.data.sample import Sample
from leafwatch_train.data.split import SplitDataset
from leafwatch_train.engine.loop import EpochResult, TrainingHistory
from leafwatch_train.networks.classifiers import ShuffleNet
from leafwatch_train.reporting.page import ReportData, render_report
from leafwatch_train.tasks.registry import TASKS
from support.datasets import create_spotted_image
from support.scenes import save_image
from support.stored_fixtures import FIXTURE_DIRECTORY

IMAGE_COUNT = 4


def create_report_data(task_name, directory):
    model = load_model(FIXTURE_DIRECTORY / f"models/{task_name}.onnx")
    segmenter = load_model(FIXTURE_DIRECTORY / "models/segment.onnx")
    labels = model.card.labels
    samples = []
    for index in range(IMAGE_COUNT):
        label = labels[index % len(labels)]
        image, labeled_boxes = create_spotted_image(index, label=label)
        image_path = directory / f"<{index}>.png"
        save_image(image, image_path)
        instances = (image[..., 0] < 100).astype(np.uint16)
        samples.append(Sample(image_path, label, labeled_boxes, instances.copy))
    leaks = [(samples[0].image_path, samples[1].image_path)]
    dataset = SplitDataset(directory, labels, {"train": samples, "val": samples, "test": []}, {}, "as given", leaks)
    task = TASKS[task_name]
    examples = [task.prepare_example(model.card, sample, segmenter) for sample in samples]
    return ReportData(
        model=model,
        network=ShuffleNet(len(labels)).eval(),  # only a classifier's heatmap runs it
        dataset=dataset,
        examples={"val": examples},
        evaluations={"val": task.evaluate_model(model, examples, segmenter)},
        history=TrainingHistory([EpochResult(10, 2.0, 0.4), EpochResult(20, 1.0, 0.5)], 2, hit_time_limit=True),
        export_note="matches the network",
        lost_labels=["mildew"],
        elapsed_minutes=1,
    )


@pytest.mark.parametrize(
    ("task_name", "task_specific_text"),
    [("classify", "Confusion matrix"), ("detect", "Precision and recall"), ("segment", "probability of foliage")],
)
def test_report_has_the_sections_and_warnings_of_its_task(tmp_path, task_name, task_specific_text):
    report = render_report(create_report_data(task_name, tmp_path))
    assert report.lstrip().startswith("<!doctype html>")
    assert task_specific_text in report
    assert "There is no test split" in report
    assert "also had the labels mildew" in report
    assert "stopped at the time limit" in report
    assert "20 steps" in report
    assert "<td>&lt;0&gt;.png<td>&lt;1&gt;.png" in report
    assert report.count('alt="its heatmap"') == IMAGE_COUNT
    assert set(re.findall(r'src="(\w+)', report)) == {"data"}
