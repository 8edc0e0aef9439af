import numpy as np

from leafwatch_train.classical.fusion import MAX_COMPONENT_COUNT, fit_fusion_matrix


def test_first_variate_of_each_view_recovers_the_shared_signal():
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(400, 1))
    features = rng.normal(size=(400, 100))
    features[:, [3, 77]] += 3 * signal
    fused = features @ fit_fusion_matrix(features, first_view_size=50)
    for column in (0, MAX_COMPONENT_COUNT):
        assert abs(np.corrcoef(signal[:, 0], fused[:, column])[0, 1]) > 0.85
