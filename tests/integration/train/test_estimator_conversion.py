import numpy as np
import pytest

from leafwatch.inference.session import onnxruntime
from leafwatch_train.classical.onnx_conversion import convert_estimator
from leafwatch_train.recipes.estimators import LETTUCE_ESTIMATORS, MANGO_ESTIMATORS

ESTIMATOR_FACTORIES = LETTUCE_ESTIMATORS | MANGO_ESTIMATORS


@pytest.mark.filterwarnings("ignore:.*sample_weight")
@pytest.mark.parametrize("name", ESTIMATOR_FACTORIES)
@pytest.mark.parametrize("label_count", [2, 3])
def test_converted_estimator_gives_the_same_probabilities(monkeypatch, name, label_count):
    monkeypatch.setattr("leafwatch_train.recipes.estimators.SUBSPACE_COUNT", 3)
    classes = np.arange(120) % label_count
    rows = (np.random.default_rng(0).normal(size=(120, 8)) + 0.5 * classes[:, None]).astype(np.float32)
    estimator = ESTIMATOR_FACTORIES[name](0).fit(rows[:90], classes[:90])
    session = onnxruntime.InferenceSession(convert_estimator(estimator, rows).SerializeToString())
    _, probabilities = session.run(None, {"X": rows[90:]})
    assert probabilities == pytest.approx(estimator.predict_proba(rows[90:]), abs=1e-4)
