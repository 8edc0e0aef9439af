import signal

from support.command import write_settings
from support.polling import wait_until


def test_a_station_publishes_the_defects_of_real_rafts(tmp_path, dataset_root, broker, subscriber, start_command):
    source = {"kind": "folder", "path": str(dataset_root / "lettuce-rafts/val/images")}
    station = start_command("run", "--config", write_settings(tmp_path, source, broker.port))
    wait_until(lambda: {"yellow", "necrosis"} <= {event["label"] for event in subscriber.get_events("defect")})
    assert station.stop_with_signal(signal.SIGTERM) == 0
    assert all(event["tested_on_real"] for event in subscriber.get_events("defect") if event["label"] == "necrosis")
