import numpy as np

from leafwatch_train.classical.genetic import select_features


def test_most_selected_features_are_informative():
    rng = np.random.default_rng(0)
    classes = np.arange(400) % 2
    informative = classes[:, None] + rng.normal(0, 0.6, (400, 10))
    noise = rng.normal(0, 2.5, (400, 20))
    features = np.hstack([informative, noise]).astype(np.float32)
    selected = select_features(
        features[:100], classes[:100], features[100:], classes[100:], seed=0, effort=1, time_limit_s=60
    )
    assert (selected < 10).mean() > 0.6
