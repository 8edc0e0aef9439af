import numpy as np

from leafwatch.capture.source import Frame
from leafwatch.tracking.stream_inspector import StreamInspector
from support.scripted_vision import ScriptedAnalyzer


def keep_image(image):
    return image


def swap_red_and_green(image):
    return image[..., [1, 0, 2]].copy()


def process_images(stream, images):
    updates = [stream.process_frame(Frame(image, "belt", is_still=False)) for image in images]
    return [track for update in updates for track in update.results]


def test_a_frame_is_corrected_once_before_segmentation_and_analysis(healthy_segment):
    analyzer = ScriptedAnalyzer()
    stream = StreamInspector(analyzer, swap_red_and_green)
    update = stream.process_frame(Frame(healthy_segment, "belt", is_still=False))
    (track,) = stream.finish()
    assert np.array_equal(update.frame.image, swap_red_and_green(healthy_segment))
    assert analyzer.segmented_images[0] is update.frame.image
    assert track.result.verdict == "affected"


def test_most_frames_of_an_empty_belt_are_not_segmented(empty_segment, healthy_segment):
    analyzer = ScriptedAnalyzer()
    stream = StreamInspector(analyzer, keep_image)
    process_images(stream, [empty_segment] * 20)
    assert len(analyzer.segmented_images) == 3
    assert len(stream.process_frame(Frame(healthy_segment, "belt", is_still=False)).segmentation.plants) == 1


def test_custom_segmentation_receives_every_frame(empty_segment):
    segmenter = ScriptedAnalyzer()
    stream = StreamInspector(ScriptedAnalyzer(), keep_image, segment_plants=segmenter.segment_plants)
    process_images(stream, [empty_segment] * 20)
    assert len(segmenter.segmented_images) == 20


def test_reconfiguring_does_not_report_a_plant_in_view_again(healthy_segment):
    stream = StreamInspector(ScriptedAnalyzer(), keep_image)
    assert len(process_images(stream, [healthy_segment] * 15)) == 1
    new_analyzer = ScriptedAnalyzer()
    stream.reconfigure(new_analyzer, keep_image)
    assert process_images(stream, [healthy_segment] * 15) == []
    assert stream.finish() == []
    assert len(new_analyzer.segmented_images) == 15


def test_a_parked_stream_tracks_nothing_until_the_image_moves(belt):
    images = [belt[:, pan : pan + 320].copy() for pan in range(320, 390, 5)]
    stream = StreamInspector(ScriptedAnalyzer(), keep_image)
    process_images(stream, images[:1])
    stream.finish()
    stream.is_parked = True
    assert process_images(stream, images[:1] * 20) == []
    assert len(process_images(stream, images) + stream.finish()) == 1
    assert not stream.is_parked
