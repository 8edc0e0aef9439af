import csv

from leafwatch import Inspector
from leafwatch.resizing import rescale
from support.command import run_leafwatch
from support.scenes import HEALTHY, MAGNESIUM, render_scene, save_image

CLASSICAL_RECIPES = ["colour-forest:features=colour+glcm+lbp+sift", "vein-cca", "genetic-svm"]


def test_compare_exports_each_classical_recipe_and_the_inspector_runs_it(tmp_path):
    data_directory = tmp_path / "data"
    output_directory = tmp_path / "out"
    for seed in range(24):
        label, condition = ("magnesium", MAGNESIUM) if seed % 2 else ("healthy", HEALTHY)
        image = render_scene(condition, seed=seed, size=(600, 600)).image
        save_image(rescale(image, 0.5), data_directory / label / f"{seed}.png")
    arguments = ["--out", output_directory, "--effort", 0.05, "--backbone", "resnet18.a1_in1k"]
    for spec in CLASSICAL_RECIPES:
        arguments += ["--recipe", spec]

    result = run_leafwatch("train", "compare", data_directory, *arguments, timeout=400)

    assert result.returncode == 0, result.stderr
    assert result.stderr.count("agrees with scikit-learn on 4 of the 4") == len(CLASSICAL_RECIPES), result.stderr
    assert (output_directory / "compare.png").stat().st_size > 5000
    with (output_directory / "compare.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["recipe"] for row in rows] == CLASSICAL_RECIPES
    for row in rows:
        inspector = Inspector(models=output_directory / row["folder"])
        plants = [inspector.inspect(path).plants[0] for path in sorted((data_directory / "magnesium").iterdir())]
        assert sum(bool(plant.diagnosis) for plant in plants) >= 9, row
