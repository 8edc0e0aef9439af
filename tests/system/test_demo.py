from support.command import run_leafwatch


def test_sorting_demo_prints_the_plc_decision_for_each_head(head_image_directory):
    result = run_leafwatch("demo", "--line", "--images", head_image_directory)
    assert result.returncode == 0, result.stderr
    decisions = [line.split(": ")[1].split(",")[0] for line in result.stdout.splitlines() if "PLC" in line]
    assert decisions[:3] == ["pass", "reject", "reject"]
    assert result.stdout.count(" plant ") == 3
    assert result.stdout.count(" scene ") in (3, 4), "one more head may arrive during shutdown"


def test_demo_exits_after_the_last_image(head_image_directory):
    result = run_leafwatch("demo", "--images", head_image_directory)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count(" scene ") == 3
