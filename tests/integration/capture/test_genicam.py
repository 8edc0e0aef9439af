"""`CameraSource` through unmodified harvesters, against the test producer and the one in the genicam wheel."""

import statistics
import time
import timeit
from contextlib import closing, contextmanager
from pathlib import Path
from threading import Event

import genicam
import numpy as np
import pytest

from leafwatch import SettingsError
from leafwatch.capture.genicam.source import CameraSource
from leafwatch.capture.source import CameraStateChange, CaptureFailure, Frame, Trigger, TriggerRejectedError
from leafwatch.settings.loader import load_station_config
from support.command import write_settings
from support.photocam import PIXEL_FORMATS
from support.polling import wait_until

VIKY_PRODUCER = Path(genicam.__file__).with_name("viky.cti")
COLORS = [(200, 40, 10), (30, 180, 60), (20, 90, 240)]
SOLID_IMAGES = [np.full((48, 64, 3), color, np.uint8) for color in COLORS]


class CaptureReader:
    def __init__(self, source, captures):
        self.source = source
        self._captures = captures

    def read_next(self, *capture_types):
        """Return the next capture of one of `capture_types`, discarding the others."""

        def read_matching():
            capture = next(self._captures)
            return capture if isinstance(capture, capture_types) else None

        return wait_until(read_matching)


@pytest.fixture
def open_reader(tmp_path):
    @contextmanager
    def open_camera_source(producer, light=(), **source_settings):
        source_settings = {"kind": "genicam", "producer": str(producer), **source_settings}
        config = load_station_config(write_settings(tmp_path, source_settings, light=dict(light)))
        source = CameraSource(config.settings.source, config)
        with closing(source.read_captures(Event())) as captures:
            yield CaptureReader(source, captures)

    return open_camera_source


@pytest.fixture
def camera(make_camera):
    return make_camera(SOLID_IMAGES)


def get_color(frame):
    return tuple(frame.image[20, 30].tolist())


def parse_frame_id(frame):
    return int(frame.source.split("#")[1])


@pytest.mark.parametrize("pixel_format", PIXEL_FORMATS)
def test_each_bayer_pattern_and_bit_depth_is_decoded(open_reader, make_camera, pixel_format):
    camera = make_camera(SOLID_IMAGES[:1])
    camera["RowPadding"] = 6
    with open_reader(camera.producer, pixel_format=pixel_format) as reader:
        assert np.array_equal(reader.read_next(Frame).image, SOLID_IMAGES[0])
    assert camera["PixelFormat"] == pixel_format


def test_frames_arrive_from_the_producer_in_the_genicam_wheel(open_reader):
    with open_reader(VIKY_PRODUCER, serial="2") as reader:
        frames = [reader.read_next(Frame) for _ in range(3)]
    assert [frame.image.shape for frame in frames] == [(400, 400, 3)] * 3
    assert len({frame.source for frame in frames}) == 3
    pixels = frames[-1].image.reshape(-1, 3).astype(int)
    saturated_pixels = pixels[np.ptp(pixels, axis=1) > 100]
    assert saturated_pixels.mean(axis=0).argmax() == 2, "serial 2 draws a blue ball"


def test_buffer_reuse_does_not_overwrite_delivered_frames(open_reader, camera):
    with open_reader(camera.producer, frame_rate=100) as reader:
        frames = [reader.read_next(Frame) for _ in range(20)]
    assert [get_color(frame) for frame in frames] == [COLORS[parse_frame_id(frame) % 3] for frame in frames]


def test_unconsumed_frames_are_dropped_and_counted(open_reader, camera):
    with open_reader(camera.producer, frame_rate=100) as reader:
        reader.read_next(Frame)
        wait_until(lambda: reader.source.dropped_frame_count >= 5)
        frame_ids = [parse_frame_id(reader.read_next(Frame)) for _ in range(12)]
        skipped_count = frame_ids[-1] - len(frame_ids)
        assert 5 <= skipped_count <= reader.source.dropped_frame_count


@pytest.mark.parametrize(("selector", "expected_index"), [({"serial": "0077"}, 1), ({"model": "mer-125-30gc"}, 0)])
def test_camera_is_selected_by_serial_or_model(open_reader, camera, selector, expected_index):
    camera["CameraCount"] = 2
    camera["OpenedCamera"] = 9
    with open_reader(camera.producer, **selector) as reader:
        reader.read_next(Frame)
    assert camera["OpenedCamera"] == expected_index


@pytest.mark.parametrize(
    ("source_settings", "expected_message"),
    [
        ({}, "several cameras match.*0042.*0077"),
        ({"serial": "0042", "pixel_format": "BayerRG12p"}, "did you mean 'BayerRG12'"),
        ({"serial": "0042", "features": {"Gian": 3}}, "did you mean 'Gain'"),
        ({"serial": "0042", "features": {"Gain": 99}}, "Gain cannot be '99'; expected 0 to 24"),
        ({"serial": "0042", "trigger": "hardware", "trigger_line": "line0"}, "did you mean 'Line0'"),
    ],
)
def test_unsupported_settings_raise_settings_error(open_reader, camera, source_settings, expected_message):
    camera["CameraCount"] = 2
    with (
        pytest.raises(SettingsError, match=expected_message),
        open_reader(camera.producer, **source_settings) as reader,
    ):
        reader.read_next(Frame)


def test_unknown_serial_lists_the_available_cameras(open_reader, camera):
    with open_reader(camera.producer, serial="42") as reader:
        fault = reader.read_next(CameraStateChange).fault
    assert fault == "no camera with serial 42 found; available cameras: MER-125-30GC-P 0042"


def test_profiles_are_applied_and_the_strobe_is_disabled_on_close(open_reader, make_camera):
    camera = make_camera([np.zeros((964, 1292, 3), np.uint8)])
    light = {"driver": "strobe", "profile": "white-ring-strobe"}
    with open_reader(camera.producer, light, profile="mer-125-30gc") as reader:
        assert reader.read_next(Frame).image.shape == (964, 1292, 3)
        assert camera["LineSelector"] == "Line1"
        assert camera["LineMode"] == "Output"
        assert camera["LineSource"] == "Strobe"
    assert camera["LineSource"] == "Off"
    for name in ("ExposureAuto", "GainAuto", "BalanceWhiteAuto"):
        assert camera[name] == "Off", name
    expected_values = {
        "ExposureTime": 1000,
        "Gain": 6,
        "BalanceRatio": 1.6,
        "BalanceGreen": 1.0,
        "BalanceBlue": 1.7,
        "GevSCPSPacketSize": 1500,
    }
    assert {name: camera[name] for name in expected_values} == pytest.approx(expected_values)


def test_each_software_trigger_yields_one_capture(open_reader, camera):
    with open_reader(camera.producer, trigger="software") as reader:
        reader.read_next(CameraStateChange)
        for index in range(20):
            reader.source.submit_trigger(Trigger(str(index)))
        frames = [reader.read_next(Frame, CaptureFailure) for _ in range(20)]
        assert [frame.trigger.id for frame in frames] == [str(index) for index in range(20)]
        assert [get_color(frame) for frame in frames] == [COLORS[index % 3] for index in range(20)]

        for fault_register in ("DeliverIncomplete", "Unplugged"):
            camera[fault_register] = 1
            reader.source.submit_trigger(Trigger(fault_register))
            capture = reader.read_next(Frame, CaptureFailure)
            assert isinstance(capture, CaptureFailure)
            assert capture.trigger.id == fault_register


@pytest.mark.parametrize("trigger", ["free_run", "hardware"])
def test_other_trigger_modes_reject_software_triggers(open_reader, camera, trigger):
    with (
        open_reader(camera.producer, trigger=trigger) as reader,
        pytest.raises(TriggerRejectedError, match="'trigger: software'"),
    ):
        reader.source.submit_trigger(Trigger("1"))


def test_trigger_interval_captures_periodically(open_reader, camera):
    with open_reader(camera.producer, trigger="software", trigger_interval_s=0.1) as reader:
        frames = [reader.read_next(Frame) for _ in range(4)]
    assert all(frame.is_still for frame in frames)
    assert (frames[-1].time - frames[0].time).total_seconds() > 0.2


def test_each_hardware_pulse_yields_one_still(open_reader, camera):
    with open_reader(camera.producer, trigger="hardware") as reader:
        reader.read_next(CameraStateChange)
        assert camera["Exposures"] == 0
        assert camera["TriggerActivation"] == "RisingEdge"
        camera["Pulses"] = 2
        frames = [reader.read_next(Frame) for _ in range(2)]
        camera["DeliverIncomplete"] = 1
        camera["Pulses"] = 3
        assert "incomplete" in reader.read_next(Frame, CaptureFailure).error
        assert reader.source.dropped_frame_count == 1
    assert [get_color(frame) for frame in frames] == COLORS[:2]
    assert all(frame.is_still for frame in frames)


@pytest.mark.parametrize("trigger", ["free_run", "software", "hardware"])
def test_disconnect_is_reported_and_the_camera_is_reconfigured(open_reader, camera, trigger):
    with open_reader(camera.producer, trigger=trigger, features={"Gain": 3}) as reader:
        assert reader.read_next(CameraStateChange).fault is None
        camera["Unplugged"] = 1
        assert reader.read_next(CameraStateChange).fault
        camera["Gain"] = 0
        camera["Unplugged"] = 0
        wait_until(lambda: reader.read_next(CameraStateChange).fault is None)
        if trigger == "software":
            reader.source.submit_trigger(Trigger("after reconnect"))
        camera["Pulses"] += 1
        assert get_color(reader.read_next(Frame)) in COLORS
        assert camera["Gain"] == 3


def test_incomplete_frames_are_never_delivered(open_reader, camera):
    camera["DeliverIncomplete"] = 1
    with open_reader(camera.producer, frame_rate=30) as reader:
        assert "no complete frames" in reader.read_next(Frame, CameraStateChange).fault
        assert reader.source.dropped_frame_count > 10


def test_waiting_for_a_frame_releases_the_gil(open_reader, camera):
    with open_reader(camera.producer, trigger="hardware") as reader:
        reader.read_next(CameraStateChange)
        sleep_durations_s = timeit.repeat(lambda: time.sleep(1e-4), number=1, repeat=200)
    assert statistics.median(sleep_durations_s) < 0.002
