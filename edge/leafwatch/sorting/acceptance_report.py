"""The acceptance report. Its keys are the output of `leafwatch accept --json`, so they must not change."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from leafwatch.sorting.acceptance import CONFIDENCE_LEVEL, REPEAT_AUGMENTATIONS, Rate, Trial, compute_rates
from leafwatch.sorting.grading import describe_cause

RATE_TITLES = {
    "false_rejects": "False rejects: good heads that did not pass",
    "escapes": "Escapes: heads to reject that passed",
    "unsure": "Unsure, of all heads",
    "repeatability": f"Repeatability: one grade in {1 + len(REPEAT_AUGMENTATIONS)} presentations",
}

Report = dict[str, Any]


def summarize_trials(trials: Sequence[Trial], rate_limits: Mapping[str, float | None], deadline_ms: float) -> Report:
    summary: Report = {"heads": len(trials)}
    for name, rate in compute_rates(trials).items():
        summary[name] = _summarize_rate(rate, rate_limits.get(name))
    confusion_counts: dict[str, Counter[str]] = {}
    for trial in trials:
        confusion_counts.setdefault(trial.expected.grade, Counter())[trial.outcome.grade] += 1
    summary["timing_ms"] = _summarize_timing(trials, deadline_ms)
    summary["grades"] = confusion_counts
    summary["wrong"] = [
        {
            "photo": str(trial.expected.path),
            "grade": trial.outcome.grade,
            "cause": trial.outcome.cause,
            "findings": trial.outcome.findings,
        }
        for trial in trials
        if trial.outcome.passes != trial.expected.passes
    ]
    summary["not_checked"] = Counter(label for trial in trials for label in sorted(trial.unchecked_labels))
    return summary


def format_report(report: Report) -> Iterator[str]:
    """Yield the lines of the printable report."""
    yield "leafwatch acceptance report"
    yield ""
    yield f"Station    {report['station'] or 'unnamed'}, recipe {report['recipe']}"
    yield f"Created    {report['time']}, by leafwatch {report['version']} on {report['device']}"
    for format_section in (_format_rates, _format_timing, _format_grades, _format_limitations, _format_hashes):
        yield ""
        yield from format_section(report)
    for party in ("Integrator", "Grower"):
        yield ""
        yield f"{party:11}Name {'_' * 24}  Date {'_' * 12}  Signature {'_' * 24}"


def _summarize_rate(rate: Rate, limit: float | None) -> Report:
    is_met = None
    if limit is not None:
        is_met = rate.fraction is not None and rate.fraction <= limit
    return {
        "count": rate.count,
        "of": rate.total,
        "share": rate.fraction,
        "interval": rate.confidence_interval,
        "limit": limit,
        "is_met": is_met,
    }


def _summarize_timing(trials: Sequence[Trial], deadline_ms: float) -> Report:
    durations_ms = np.concatenate([trial.durations_ms for trial in trials])
    median_ms, p99_ms, max_ms = np.percentile(durations_ms, [50, 99, 100]).round(1).tolist()
    return {
        "median": median_ms,
        "p99": p99_ms,
        "most": max_ms,
        "deadline": deadline_ms,
        "over_deadline": int((durations_ms > deadline_ms).sum()),
    }


def _format_rates(report: Report) -> Iterator[str]:
    yield f"{'':48}{'Heads':>12}{'Rate':>8}   {CONFIDENCE_LEVEL:.0%} interval"
    for name, title in RATE_TITLES.items():
        rate = report[name]
        line = f"{title:48}{rate['count']:>5} of {rate['of']:<4}"
        if rate["of"]:
            lower, upper = rate["interval"]
            line += f"{rate['share']:>8.1%}   {lower:.1%} to {upper:.1%}"
        else:
            line += "  not measured"
        if rate["limit"] is not None:
            line += f"   limit {rate['limit']:.1%}: {'met' if rate['is_met'] else 'NOT MET'}"
        yield line


def _format_timing(report: Report) -> Iterator[str]:
    timing = report["timing_ms"]
    yield (
        f"Image to grade: median {timing['median']:g} ms, 99% within {timing['p99']:g}, at most {timing['most']:g}; "
        f"{timing['over_deadline']} over the deadline of {timing['deadline']:g}"
    )


def _format_grades(report: Report) -> Iterator[str]:
    yield "Expected grade: assigned grades"
    for expected_grade, counts in report["grades"].items():
        yield f"  {expected_grade}: {', '.join(f'{count} {grade}' for grade, count in counts.most_common())}"
    if report["wrong"]:
        yield ""
        yield "Incorrectly passed or rejected"
    for head in report["wrong"]:
        details = ", ".join([describe_cause(head["cause"]), *head["findings"]])
        yield f"  {head['photo']}: {head['grade']} ({details})"


def _format_limitations(report: Report) -> Iterator[str]:
    yield "Limits of this report"
    yield "  The camera, the trigger and the connection to the PLC were not tested."
    for path, error in report["unreadable"].items():
        yield f"  {path} could not be read, and is excluded: {error}"
    if report["taught"]:
        yield f"  {report['taught']} of these heads are baseline samples, so the false reject rate is optimistic."
    if report["never_tested_on_real"]:
        labels = ", ".join(report["never_tested_on_real"])
        yield f"  Only suspected, since the models were never tested on real cases: {labels}."
    for label, count in report["not_checked"].items():
        yield f"  {count} heads passed that were not checked for {label}."


def _format_hashes(report: Report) -> Iterator[str]:
    yield "SHA-256"
    yield f"  {report['settings_sha256']}  settings"
    for task, digest in report["models_sha256"].items():
        yield f"  {digest}  model {task}"
    for name, digest in report["baselines_sha256"].items():
        yield f"  {digest}  baseline {name}"
    yield f"  {report['photos_sha256']}  images"
