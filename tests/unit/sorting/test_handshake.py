"""The PLC handshake, on a simulated clock."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leafwatch.capture.source import Frame
from leafwatch.errors import CommandRejectedError
from leafwatch.settings.line import LineSettings
from leafwatch.sorting.grading import GradeOutcome
from leafwatch.sorting.handshake import Handshake
from leafwatch.sorting.registers import CAUSES_BY_CODE, InputRegisters, StatusFlag

PASS_OUTCOME = GradeOutcome(None, "pass", 1)
TIME_STEP_S = 0.01


class HandshakeHarness:
    """Acts as the PLC, the camera and the main thread."""

    def __init__(self, has_hardware_trigger=False, **settings):
        self.now_s = 100.0
        self.triggers = []
        self.is_trigger_queue_full = False
        self._inputs = InputRegisters()
        trigger_camera = None if has_hardware_trigger else self._submit_trigger
        self.handshake = Handshake(LineSettings(**settings), {0, 7}, trigger_camera, self.now_s)
        self.handshake.is_camera_ready = True
        self.advance_time(0.02)

    def advance_time(self, duration_s, is_plc_running=True, is_inspection_running=True):
        for _ in range(round(duration_s / TIME_STEP_S)):
            self.now_s += TIME_STEP_S
            self.handshake.check_timeouts(self.now_s)
            if is_inspection_running:
                self.handshake.record_inspection_heartbeat(self.now_s)
            if is_plc_running:
                self.write_inputs()

    def write_inputs(self, **registers):
        self._inputs = self._inputs._replace(heartbeat=self._inputs.heartbeat + 1, **registers)
        self.handshake.write_inputs(self._inputs, self.now_s)

    def read_outputs(self):
        return self.handshake.read_outputs(self.now_s)

    def match_frame(self, trigger=None, age_s=0, uncertainty_s=0):
        frame = Frame(np.zeros((1, 1, 3)), "", True, trigger, self.now_s - age_s, uncertainty_s)
        return self.handshake.match_capture(frame, lambda: self.now_s)

    def grade_as_pass(self, **frame_timing):
        """Deliver a frame for the latest trigger, and return its head."""
        head = self.match_frame(self.triggers[-1] if self.triggers else None, **frame_timing)
        if head:
            self.handshake.set_outcome(head, PASS_OUTCOME, self.now_s)
        return head

    def collect_results(self):
        """Read and acknowledge all results. Return the cause by head id, which is None for a pass."""
        causes = {}
        while (outputs := self.read_outputs()).flags & StatusFlag.RESULT_VALID:
            passes = outputs.cause == 0
            assert (outputs.pass_id == outputs.result_id) == passes
            assert bool(outputs.flags & StatusFlag.PASS) == passes
            causes[outputs.result_id] = CAUSES_BY_CODE[outputs.cause]
            self.write_inputs(ack_id=outputs.result_id)
        return causes

    def _submit_trigger(self, trigger):
        if self.is_trigger_queue_full:
            raise CommandRejectedError("the trigger queue is full")
        self.triggers.append(trigger)


@pytest.fixture
def line():
    return HandshakeHarness()


def test_result_is_held_until_acknowledged_and_unchanged_id_is_not_a_trigger(line):
    line.write_inputs(trigger_id=5, recipe=7)
    assert line.read_outputs().trigger_id == 0, "the id must not be echoed before the camera fires"
    line.triggers[0].fired.set()
    assert line.read_outputs().flags == StatusFlag.READY
    assert line.read_outputs().trigger_id == 5
    line.grade_as_pass()
    line.advance_time(0.1)
    outputs = line.read_outputs()
    assert outputs.flags == StatusFlag.READY | StatusFlag.RESULT_VALID | StatusFlag.PASS
    assert outputs == outputs._replace(trigger_id=5, result_id=5, pass_id=5, grade=1, cause=0, recipe=7)
    assert line.collect_results() == {5: None}
    assert len(line.triggers) == 1
    assert line.read_outputs().pass_id == 0


def test_pass_unread_at_deadline_becomes_reject_and_then_expires(line):
    line.write_inputs(trigger_id=1)
    line.grade_as_pass()
    line.advance_time(0.52)
    assert line.read_outputs().pass_id == 0
    assert CAUSES_BY_CODE[line.read_outputs().cause] == "late"
    line.advance_time(1)
    assert line.read_outputs().flags == StatusFlag.READY | StatusFlag.OVERRUN
    line.write_inputs(trigger_id=2)
    line.grade_as_pass()
    assert line.collect_results() == {2: None}
    assert line.read_outputs().flags == StatusFlag.READY


def test_stalled_inference_gives_final_reject_and_stops_heartbeat(line):
    line.write_inputs(trigger_id=1)
    head = line.match_frame(line.triggers[0])
    line.advance_time(1.1, is_inspection_running=False)
    stalled_heartbeat = line.read_outputs().heartbeat
    line.handshake.set_outcome(head, PASS_OUTCOME, line.now_s)
    line.advance_time(0.3, is_inspection_running=False)
    assert line.collect_results() == {1: "late"}
    assert line.read_outputs().heartbeat == stalled_heartbeat
    assert line.read_outputs().flags == StatusFlag.ERROR


@pytest.mark.parametrize(("stall_s", "expected_cause"), [(0.03, None), (0.2, "late"), (5, "not_ready")])
def test_trigger_delayed_by_process_stall_does_not_capture_a_later_head(line, stall_s, expected_cause):
    line.now_s += stall_s
    line.handshake.check_timeouts(line.now_s)  # the timer may run before the socket is read
    line.write_inputs(trigger_id=1)
    line.grade_as_pass()
    assert line.collect_results() == {1: expected_cause}


def test_frame_later_than_max_lag_is_rejected(line):
    line.write_inputs(trigger_id=1)
    line.advance_time(0.1)
    line.grade_as_pass()
    assert line.collect_results() == {1: "late"}


def test_first_id_after_heartbeat_timeout_and_unknown_recipe_are_rejected(line):
    line.advance_time(1.1, is_plc_running=False)
    line.write_inputs(trigger_id=40)
    line.write_inputs(trigger_id=41, recipe=8)
    assert line.collect_results() == {40: "not_ready", 41: "unknown_recipe"}
    assert line.triggers == []


def test_trigger_that_camera_rejects_is_an_overrun(line):
    line.is_trigger_queue_full = True
    line.write_inputs(trigger_id=1)
    assert line.read_outputs().flags & StatusFlag.OVERRUN
    assert line.collect_results() == {1: "overrun"}


def test_reused_id_does_not_return_earlier_pass(line):
    line.write_inputs(trigger_id=1)
    line.grade_as_pass()
    line.write_inputs(trigger_id=0)
    line.write_inputs(trigger_id=1)
    assert line.collect_results() == {}
    line.grade_as_pass()
    assert line.match_frame(line.triggers[0]) is None


def test_missed_hardware_trigger_does_not_shift_later_heads():
    line = HandshakeHarness(has_hardware_trigger=True)
    line.advance_time(0.2)
    line.write_inputs(trigger_id=65534)
    assert line.grade_as_pass(age_s=0.03).id == 65534
    assert line.collect_results() == {65534: None}
    line.advance_time(0.2)
    line.write_inputs(trigger_id=65535)  # no frame follows
    line.advance_time(0.2)
    line.write_inputs(trigger_id=1)
    assert line.grade_as_pass(age_s=0.03).id == 1
    assert line.collect_results() == {1: None, 65535: "no_picture"}


def test_hardware_triggered_heads_within_max_lag_are_both_rejected():
    line = HandshakeHarness(has_hardware_trigger=True)
    line.write_inputs(trigger_id=1)
    line.advance_time(0.05)
    line.write_inputs(trigger_id=2)
    line.grade_as_pass()
    assert line.collect_results() == {1: "overrun", 2: "overrun"}


@pytest.mark.parametrize("numbering", ["plc", "station"])
def test_hardware_triggered_frame_with_uncertain_timestamp_is_rejected(numbering):
    line = HandshakeHarness(has_hardware_trigger=True, numbering=numbering)
    line.write_inputs(trigger_id=1)
    line.grade_as_pass(uncertainty_s=0.25)
    assert list(line.collect_results().values()) == ["late"]


@given(st.lists(st.sampled_from(["trigger", "trigger", "grade", "collect", 0.02, 0.2, 0.7]), max_size=90))
def test_each_trigger_closes_once_and_only_graded_heads_pass_before_deadline(steps):
    line = HandshakeHarness()
    trigger_times_s = {}
    graded_ids = set()
    reported_ids = []
    for step in steps:
        if step == "trigger":
            head_id = len(trigger_times_s) + 1
            trigger_times_s[head_id] = line.now_s
            line.write_inputs(trigger_id=head_id)
        elif step == "grade" and line.triggers:
            head = line.grade_as_pass()
            if head:
                graded_ids.add(head.id)
        elif step == "collect":
            for head_id, cause in line.collect_results().items():
                reported_ids.append(head_id)
                if cause is None:
                    assert head_id in graded_ids
                    assert line.now_s - trigger_times_s[head_id] <= 0.5
        elif isinstance(step, float):
            line.advance_time(step)
    line.advance_time(1.6)
    assert sorted(head.id for head in line.handshake.pop_closed_heads()) == list(trigger_times_s)
    assert len(set(reported_ids)) == len(reported_ids)
