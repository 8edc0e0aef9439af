from dataclasses import replace

import numpy as np
import pytest

from leafwatch.simulator.plant import Condition, draw_plant
from leafwatch.simulator.symptoms import DEFECTS, DEFICIENCIES
from leafwatch_train.synthesis.painting import paint_hard_negative
from leafwatch_train.synthesis.tracing import Cutout, trace_canvas


@pytest.mark.parametrize("seed", range(4))
def test_symptoms_change_the_color_of_a_traced_plant_and_hard_negatives_do_not(seed):
    sprite = draw_plant(np.random.default_rng(seed), 120, Condition())
    healthy = trace_canvas(np.random.default_rng(seed), Cutout(sprite.image, sprite.mask))
    assert ((healthy.rosette.leaf_index > 0) == sprite.mask).all()

    def measure_red_shift(paint):
        canvas = replace(healthy, color=healthy.color.copy(), labeled_boxes=[], selected_leaves=set())
        paint(canvas)
        return ((canvas.color - healthy.color) @ [1, -1, 0])[sprite.mask].max()

    for paint in (*DEFICIENCIES.values(), DEFECTS["decayed"], DEFECTS["yellow"]):
        assert measure_red_shift(paint) > 30
    assert max(measure_red_shift(paint_hard_negative) for _ in range(8)) < 30
