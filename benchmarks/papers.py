"""The tables of docs/papers.md. An interrupted run resumes from its cached results.

LEAFWATCH_DATA=path/to/datasets python benchmarks/papers.py --out DIR [TABLE...]
"""

import argparse
import os
import random
import shutil
import timeit
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from command_output import capture_command_output
from leafwatch.features.color import compute_moments_and_histograms
from leafwatch.features.foliage import segment_foreground
from leafwatch.features.veins import segment_veins
from leafwatch.image_io import list_images, read_photo
from leafwatch.inference.model import load_model
from leafwatch.resizing import resize

RESNET_OPTIONS = ("--backbone", "resnet18.a1_in1k", "--effort", 0.3, "--minutes", 60)
FEATURE_SETS = ("lbp", "glcm", "lbp+glcm", "colour", "colour+lbp", "colour+glcm", "colour+glcm+lbp", "sift")
ABLATION_EFFORT = 0.015
ABLATION_RECIPES = (
    "yolov5s:size=320",
    "ebg-yolov5s:bifpn=off,gsconv=off,size=320",
    "ebg-yolov5s:attention=none,gsconv=off,size=320",
    "ebg-yolov5s:attention=none,bifpn=off,size=320",
    "ebg-yolov5s:size=320",
)
# The indices into ABLATION_RECIPES for each seed. The second seed repeats only the first and last recipe.
ABLATION_RUNS = {0: range(len(ABLATION_RECIPES)), 1: (0, len(ABLATION_RECIPES) - 1)}


def get_dataset_directory(name):
    return Path(os.environ["LEAFWATCH_DATA"], name)


def run_comparison(data_directory, output_directory, recipes, *options):
    print(f"\n{output_directory.name}", flush=True)
    arguments = [data_directory, "--out", output_directory, *options]
    for recipe in recipes:
        arguments += ["--recipe", recipe]
    print(capture_command_output("train", "compare", *arguments))


def augment_as_mango_paper(image):
    return [image, image[::-1], image[:, ::-1], image[::-1, ::-1], (255 * (image / 255) ** 0.5).astype(np.uint8)]


def augment_as_cotton_paper(image):
    return [np.rot90(flipped, quarter_turns) for flipped in (image, image[::-1]) for quarter_turns in range(4)]


def sample_random_splits(rng, count):
    """Return a split name for each of `count` images: 70% train, 10% val and 20% test."""
    held_out_count = 3 * count // 10
    splits = [("val", "test", "test")[index % 3] for index in range(held_out_count)]
    splits += ["train"] * (count - held_out_count)
    rng.shuffle(splits)
    return splits


def compare_split_protocols(dataset_name, images_per_class, augment_image, recipe, output_directory, *options):
    """Train on as few images as the paper had, with two protocols.

    The paper's protocol splits the augmented copies at random, so that copies of one image are in several splits. The
    other one splits before it augments, and tests on other leaves.
    """
    data_directory = get_dataset_directory(dataset_name)
    rng = random.Random(0)
    leaky_directory = output_directory / f"{dataset_name}-augmented-then-split"
    disjoint_directory = output_directory / f"{dataset_name}-split-then-augmented"
    for class_directory in sorted((data_directory / "train").iterdir()):
        paths = rng.sample(list_images(class_directory), images_per_class)
        images = [image for path in paths for image in augment_image(read_photo(path))]
        leaky_splits = sample_random_splits(rng, len(images))
        val_count = max(2, images_per_class // 8) * len(images) // images_per_class
        for index, (image, leaky_split) in enumerate(zip(images, leaky_splits, strict=True)):
            disjoint_split = "val" if index < val_count else "train"
            for directory, split in ((leaky_directory, leaky_split), (disjoint_directory, disjoint_split)):
                path = directory / "photos" / split / class_directory.name / f"{index}.jpg"
                path.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(image).save(path, quality=95)
    test_directory = disjoint_directory / "photos/test"
    shutil.copytree(data_directory / "test", test_directory, copy_function=shutil.copyfile, dirs_exist_ok=True)
    for directory in (leaky_directory, disjoint_directory):
        run_comparison(directory / "photos", directory, [recipe], *options)


def measure_mango(output_directory):
    recipes = ["colour-forest", "vein-cca", "genetic-svm"]
    run_comparison(get_dataset_directory("mango-disease"), output_directory / "mango", recipes, *RESNET_OPTIONS)
    compare_split_protocols("mango-disease", 9, augment_as_mango_paper, "vein-cca", output_directory)


def measure_cotton(output_directory):
    recipes = ["genetic-svm", "genetic-svm:selection=off"]
    run_comparison(get_dataset_directory("cotton-disease"), output_directory / "cotton", recipes, *RESNET_OPTIONS)
    compare_split_protocols(
        "cotton-disease", 32, augment_as_cotton_paper, "genetic-svm", output_directory, *RESNET_OPTIONS
    )


def measure_banana_features(output_directory):
    recipes = ["colour-forest", "colour-forest:classifier=svm"]
    recipes += [f"colour-forest:classifier=knn,features={features}" for features in FEATURE_SETS]
    run_comparison(get_dataset_directory("banana-deficiency"), output_directory / "banana-features", recipes)


def measure_banana_networks(output_directory):
    recipes = ["mobilenetv2", "shufflenet", "squeezenet"]
    options = ("--effort", 0.1, "--minutes", 60)
    run_comparison(get_dataset_directory("banana-deficiency"), output_directory / "banana-networks", recipes, *options)


def measure_ablation(output_directory):
    """The time limit is high, so that each recipe gets the same step count, whatever its speed or the machine's."""
    data_directory = get_dataset_directory("coffee-lesions")
    for seed, recipe_indices in ABLATION_RUNS.items():
        for index in recipe_indices:
            model_path = output_directory / f"coffee-{seed}-{index}/detect.onnx"
            if not model_path.exists():
                options = ["--out", model_path.parent, "--recipe", ABLATION_RECIPES[index], "--no-int8"]
                options += ["--effort", ABLATION_EFFORT, "--minutes", 120, "--seed", seed]
                print(capture_command_output("train", "detect", data_directory, *options))
            card = load_model(model_path).card
            map50_values = [score.value for score in card.scores if score.measure == "map50"]
            print(f"seed {seed}, {card.architecture}:", *map50_values)


def measure_speed(_output_directory):
    cv2.setNumThreads(1)
    paths = list_images(get_dataset_directory("mango-disease") / "test")
    images = [resize(read_photo(path), 256, 256) for path in paths]
    extractors = {
        "veins": segment_veins,
        "threshold and colour": lambda image: compute_moments_and_histograms(image, segment_foreground(image)),
    }
    for name, extract in extractors.items():
        durations_ms = [1000 * timeit.timeit(partial(extract, image), number=1) for image in images]
        print(f"{name}: median {np.median(durations_ms):.2f} ms of {len(images)} images")


TABLES = {
    "speed": measure_speed,
    "mango": measure_mango,
    "cotton": measure_cotton,
    "banana_features": measure_banana_features,
    "banana_networks": measure_banana_networks,
    "ablation": measure_ablation,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "tables", nargs="*", metavar="TABLE", choices=TABLES, help=f"of: {', '.join(TABLES)}. Default: all"
    )
    parser.add_argument("--out", type=Path, required=True, help="directory for the models and their reports")
    arguments = parser.parse_args()
    for name in arguments.tables or TABLES:
        TABLES[name](arguments.out)


if __name__ == "__main__":
    main()
