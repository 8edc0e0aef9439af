import json

import onnx
import pytest

from support.command import run_leafwatch


@pytest.fixture
def reference_model_path(tmp_path):
    input_info, output_info = (
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", 3, "rows", "columns"])
        for name in ("images", "result")
    )
    node = onnx.helper.make_node("Erf", ["images"], ["result"])
    graph = onnx.helper.make_graph([node], "reference", [input_info], [output_info])
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 18)], ir_version=10)
    onnx.save(model, tmp_path / "reference.onnx")
    return tmp_path / "reference.onnx"


def test_bench_prints_each_stage_the_frame_rate_and_the_memory():
    table = run_leafwatch("bench", "--frames", 2).stdout
    for expected in ("1292x964", "quality", "segment", "classify", "detect", "frames per second", "peak memory"):
        assert expected in table


def test_bench_times_the_users_images(head_image_directory):
    report = json.loads(run_leafwatch("bench", head_image_directory, "--frames", 1, "--json").stdout)
    timings = report["scenes"]["photos"]
    stage_durations_ms = [timings[f"{stage}_ms"] for stage in ("quality", "segment", "classify", "detect")]
    assert min(stage_durations_ms) > 0
    assert sum(stage_durations_ms) <= timings["total_ms"] + 0.05
    assert timings["frames_per_s"] == pytest.approx(1000 / timings["total_ms"], abs=0.1)
    assert report["peak_memory_mb"] > 20


def test_bench_times_a_reference_model(head_image_directory, reference_model_path):
    process = run_leafwatch("bench", head_image_directory, "--frames", 2, "--against", reference_model_path, "--json")
    timings = json.loads(process.stdout)["scenes"]["photos"]
    assert timings["against_ms"] > 0
    assert timings["ratio"] == pytest.approx(timings["against_ms"] / timings["total_ms"], abs=0.01)


def test_bench_rejects_an_invalid_reference_model(tmp_path):
    (tmp_path / "other.onnx").write_text("weights")
    process = run_leafwatch("bench", "--against", tmp_path / "other.onnx")
    assert process.returncode == 2
    assert "other.onnx: expected an ONNX network" in process.stderr
