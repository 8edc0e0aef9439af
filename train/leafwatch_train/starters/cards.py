"""The default models' cards, before calibration and scoring."""

from leafwatch.model_card import ClassifyCard, DetectCard, PlantViews, SegmentCard
from leafwatch.vision.plant_crop import CROP_SIDE_PX
from leafwatch_train.recipes.registry import COMPACT_SEGMENTER, EBG_DUAL, SHUFFLENET, Recipe
from leafwatch_train.starters.calibration import SYNTHETIC_THRESHOLD
from leafwatch_train.synthesis.frame_views import LONG_SIDE_PX
from leafwatch_train.synthesis.specimen import HEALTHY_LABEL, NUTRIENT_LABELS, SYMPTOM_LABELS
from leafwatch_train.tasks.detection import MAX_PIXELS

TIPBURN_IMAGE_PX = 908

SEGMENT_CARD = SegmentCard(
    architecture=COMPACT_SEGMENTER.architecture,
    labels=("plant",),
    long_side_px=LONG_SIDE_PX,
    center_threshold=0.5,
    tested_on_real=("plant",),
)
CLASSIFY_CARD = ClassifyCard(
    architecture=SHUFFLENET.architecture,
    labels=NUTRIENT_LABELS,
    side_px=CROP_SIDE_PX,
    healthy_label=HEALTHY_LABEL,
    finding_kind="deficiency",
    threshold=0.8,
    novelty_threshold=0.3,
    detector_novelty_weight=0.8,
    most_stretch=2.2,
    abnormal_threshold=0.7,
    least_plant_px=40,
)
DETECT_CARD = DetectCard(
    architecture=EBG_DUAL.architecture,
    backbone=EBG_DUAL.backbone.partition(".")[0],
    labels=SYMPTOM_LABELS,
    max_pixels=MAX_PIXELS,
    thresholds=(0.38,) * len(SYMPTOM_LABELS),
    doubt_share=0.45,
    faint_share=0.2,
    needs_familiar_plant=True,
    tested_on_real=("yellow", "wilting", "tipburn", "necrosis"),
    plant_views=PlantViews(sides_px=(160, 192), least_speck_plant_px=1000, speck_threshold_when_small=0.92),
)


def create_frame_detector_card(recipe: Recipe, input_scale: float) -> DetectCard:
    """For a detector of another recipe, which sees only the frame and has met no real symptom but early tipburn."""
    return DetectCard(
        architecture=recipe.architecture,
        backbone=recipe.backbone.partition(".")[0] or None,
        labels=SYMPTOM_LABELS,
        max_pixels=MAX_PIXELS,  # it has learned its symptoms at one scale
        input_scale=input_scale,
        thresholds=(SYNTHETIC_THRESHOLD,) * len(SYMPTOM_LABELS),
        tested_on_real=("tipburn",),
        least_px={"tipburn": TIPBURN_IMAGE_PX},
        doubt_share=0.7,
        faint_share=0.2,
        threshold_when_small=SYNTHETIC_THRESHOLD,  # tipburn's low one is chosen on close-ups
        needs_familiar_plant=True,
    )
