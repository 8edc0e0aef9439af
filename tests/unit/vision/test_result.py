from hypothesis import given
from hypothesis import strategies as st

from leafwatch.geometry import Box, Point
from leafwatch.vision.result import select_representative_view
from support.results import make_defects, make_plant_result

RESULTS_BY_VERDICT = {
    "healthy": make_plant_result(),
    "affected": make_plant_result(defects=make_defects("decayed", 40)),
    "unsure": make_plant_result(quality_issue="dark"),
}


@given(st.lists(st.sampled_from(list(RESULTS_BY_VERDICT)), min_size=1, max_size=3))
def test_healthy_requires_a_majority_of_the_views(verdicts):
    index = select_representative_view([RESULTS_BY_VERDICT[verdict] for verdict in verdicts], Point())
    assert (verdicts[index] == "healthy") == (verdicts.count("healthy") > len(verdicts) / 2)


def test_one_affected_view_outweighs_unsure_views():
    views = [RESULTS_BY_VERDICT[verdict] for verdict in ("unsure", "affected", "unsure")]
    assert select_representative_view(views, Point()) == 1


def test_the_view_nearest_the_image_center_is_selected():
    views = [make_plant_result(Box(x, 400, x + 200, 600)) for x in (100, 380, 700)]
    assert select_representative_view(views, Point(500, 500)) == 1
