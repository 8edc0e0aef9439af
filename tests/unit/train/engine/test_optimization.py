import pytest
from torch import nn

from leafwatch_train.engine.optimization import WEIGHT_DECAY, create_optimizer
from leafwatch_train.engine.spec import TrainingSpec


def get_group(optimizer, parameter):
    (group,) = [group for group in optimizer.param_groups if any(parameter is other for other in group["params"])]
    return group


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize(
    ("step_number", "expected_factor"), [(10, 0.25), (40, 0.996), (500, 0.5025), (1000, 0.005)], ids=str
)
def test_backbone_and_head_follow_the_schedule_at_their_own_rates(is_nested, step_number, expected_factor):
    network = nn.ModuleDict({"backbone": nn.Linear(2, 2), "head": nn.Linear(2, 1)})
    spec = TrainingSpec(nn.Sequential(network) if is_nested else network, None, None, 1000, 0.1, 0.02)
    optimizer, scheduler = create_optimizer(spec, step_count=1000, process_count=1)
    scheduler.step_update(step_number)
    assert get_group(optimizer, network.head.weight)["lr"] == pytest.approx(0.1 * expected_factor, rel=1e-3)
    assert get_group(optimizer, network.backbone.bias)["lr"] == pytest.approx(0.02 * expected_factor, rel=1e-3)


def test_biases_have_no_weight_decay():
    network = nn.Linear(2, 2)
    optimizer, _ = create_optimizer(TrainingSpec(network, None, None, 12, 0.1), step_count=12, process_count=1)
    assert get_group(optimizer, network.weight)["weight_decay"] == WEIGHT_DECAY
    assert get_group(optimizer, network.bias)["weight_decay"] == 0
