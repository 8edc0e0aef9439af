import time
from itertools import count

import numpy as np
import pytest
import torch

from leafwatch_train.engine.loop import fit_network
from leafwatch_train.engine.spec import EPOCH_COUNT, RunOptions, TrainingSpec

STEP_COUNT = 3 * EPOCH_COUNT


def create_linear_spec(on_step=lambda: None, step_count=STEP_COUNT):
    def compute_loss(network, inputs):
        on_step()
        return (network(inputs) - 1).square().mean()

    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Dropout(0.2), torch.nn.Linear(3, 1))
    return TrainingSpec(network, lambda rng: (rng.random((4, 3), np.float32),), compute_loss, step_count, 0.05)


def get_weights(network):
    return network[1].weight.tolist()


def test_interrupted_training_resumes_to_the_same_weights(tmp_path):
    step_numbers = count(1)

    def interrupt_step_14():
        if next(step_numbers) == 14:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit_network(create_linear_spec(interrupt_step_14), RunOptions(tmp_path / "interrupted.pt"))
    resumed_steps = []
    resumed = create_linear_spec(lambda: resumed_steps.append(1))
    fit_network(resumed, RunOptions(tmp_path / "interrupted.pt"))
    uninterrupted = create_linear_spec()
    fit_network(uninterrupted, RunOptions(tmp_path / "uninterrupted.pt"))
    reseeded = create_linear_spec()
    fit_network(reseeded, RunOptions(tmp_path / "reseeded.pt", seed=1))

    assert get_weights(resumed.network) == get_weights(uninterrupted.network)
    assert get_weights(reseeded.network) != get_weights(uninterrupted.network)
    assert len(resumed_steps) == STEP_COUNT - 12


def test_checkpoint_of_another_format_restarts_training(tmp_path, caplog):
    torch.save({"epochs": [(3, 0.5, None)], "optimiser": {}}, tmp_path / "run.pt")
    history = fit_network(create_linear_spec(), RunOptions(tmp_path / "run.pt"))
    assert "restarting at epoch 1" in caplog.text
    assert history.epochs[-1].step_count == STEP_COUNT


def test_best_epoch_of_the_second_half_is_kept(tmp_path):
    val_scores = iter([0.99, 0, 0, 0, 0, 0, 0.5, 0.8, 0.9, 0.7, 0.6, 0.6])
    weights_by_epoch = []

    def validate_network(network):
        weights_by_epoch.append(get_weights(network))
        return next(val_scores)

    spec = create_linear_spec()
    history = fit_network(spec, RunOptions(tmp_path / "run.pt"), validate_network)
    assert history.best_epoch == 9
    assert get_weights(spec.network) == weights_by_epoch[8]
    assert not history.hit_time_limit


def test_time_limit_shortens_the_epochs(tmp_path):
    spec = create_linear_spec(lambda: time.sleep(0.01), step_count=100_000)
    history = fit_network(spec, RunOptions(tmp_path / "run.pt", time_limit_s=1))
    assert len(history.epochs) == EPOCH_COUNT
    assert history.hit_time_limit
    assert history.epochs[-1].step_count <= 100 + EPOCH_COUNT


def test_each_epoch_has_at_least_one_step(tmp_path):
    history = fit_network(create_linear_spec(step_count=0), RunOptions(tmp_path / "run.pt"))
    assert history.epochs[-1].step_count == EPOCH_COUNT
