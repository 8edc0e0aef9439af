"""Simulated images whose plants a test chooses."""

import cv2
import numpy as np
import PIL.Image

from leafwatch.simulator.plant import Condition, draw_plant
from leafwatch.simulator.scene import FRAME_SIZE, Scene, draw_background

HEALTHY = Condition()
MAGNESIUM = Condition(deficiency="magnesium")
DECAYED = Condition(defects=("decayed",))
PLANTS_PER_FARM_IMAGE = 5


def render_scene(*conditions, seed=1, size=FRAME_SIZE, layout="belt"):
    """Draw one head for each condition, in a row from left to right."""
    rng = np.random.default_rng(seed)
    width, height = size
    scene = Scene.from_background(draw_background(rng, layout, size))
    for index, condition in enumerate(conditions):
        pitch_px = width // len(conditions)
        sprite = draw_plant(rng, round(0.42 * min(pitch_px, height)), condition)
        scene.add_plant(sprite, round((index + 0.5) * pitch_px), height // 2)
    return scene


def save_image(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(image).save(path, **options)
    return path


def render_farm_images(plant_count, seed, condition=HEALTHY, size=(1500, 300), layout="belt"):
    """Draw `plant_count` different plants, five to an image."""
    conditions = [condition] * PLANTS_PER_FARM_IMAGE
    seeds = range(seed, seed + plant_count // PLANTS_PER_FARM_IMAGE)
    return [render_scene(*conditions, seed=image_seed, size=size, layout=layout).image for image_seed in seeds]


def add_stain(image, box, color, radius_fraction=0.12):
    """Return a copy with a disk beside the center of `box`. Its radius is a fraction of the box's width."""
    center = (round(box.x0 + 0.68 * box.width), round(box.y0 + 0.5 * box.height))
    return cv2.circle(image.copy(), center, round(radius_fraction * box.width), color, -1)
