# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The four checks: their figures, and the limits that these must keep."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .agreement import Comparison
from .error_rates import error_rates
from .runs import DRAFTS, LONG_S, ONE_PASS, WINDOWS, Run, Runs

PASS, FAIL, NOT_RUN = "PASS", "FAIL", "NOT RUN"
# The stages that measure, by the names under which a failure is reported.
PLAIN, DRAFTING, TRANSFORMERS = "vLLM", "vLLM with drafts", "Transformers"

# The limits allow for rounding in BF16, and for what a window cannot hear.
_MIN_SAME_CHOICE, _MAX_SHORTFALL, _MAX_MEAN_DIFFERENCE = 0.95, 2.0, 0.05
_MAX_WER_TO_ONE_PASS = {WINDOWS: 0.10, DRAFTS: 0.05}
# By this much, cpWER and tcpWER may pass the limit of WER.
_SPEAKER_ALLOWANCE = 0.10


@dataclass
class Measurements:
    runs: Runs = field(default_factory=dict)
    comparisons: list[Comparison] = field(default_factory=list)
    unfinished: dict[str, str] = field(default_factory=dict)
    """The stages that did not come to their end, and why."""
    facts: dict[str, str] = field(default_factory=dict)
    """What was measured, and on what."""

    def gaps(self, *stages: str) -> list[str]:
        return [f"{s}: {self.unfinished[s]}" for s in stages if s in self.unfinished]


class Figure(NamedTuple):
    name: str
    value: str
    limit: str
    is_met: bool


@dataclass
class Check:
    title: str
    figures: list[Figure] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    """What kept all or part of the check from running."""
    notes: list[str] = field(default_factory=list)

    @property
    def verdict(self) -> str:
        if not all(figure.is_met for figure in self.figures):
            return FAIL
        return PASS if self.figures and not self.gaps else NOT_RUN

    def at_most(self, name: str, value: float, limit: float, style: str) -> None:
        bound = f"at most {limit:{style}}"
        self.figures.append(Figure(name, f"{value:{style}}", bound, value <= limit))

    def at_least(self, name: str, value: float, limit: float, style: str) -> None:
        bound = f"at least {limit:{style}}"
        self.figures.append(Figure(name, f"{value:{style}}", bound, value >= limit))


def _beside_one_pass(runs: Runs, way: str, min_s: float = 0) -> list[tuple[Run, Run]]:
    return [
        (ways[ONE_PASS], ways[way])
        for recording, ways in runs.items()
        if {ONE_PASS, way} <= ways.keys() and recording.seconds >= min_s
    ]


def check_agreement(measured: Measurements) -> Check:
    check = Check("Agreement with Transformers")
    check.gaps = measured.gaps(PLAIN, TRANSFORMERS)
    if not (comparisons := measured.comparisons):
        return check
    # Unlike Python's `max`, NumPy's keeps a NaN, which then meets no limit.
    shortfalls = np.concatenate([one.shortfalls for one in comparisons])
    differences = np.concatenate([one.differences for one in comparisons])
    others = sum(not one.has_same_prompt for one in comparisons)
    check.at_most("Excerpts with another prompt", others, 0, "d")
    name = "Tokens that Transformers would also choose"
    check.at_least(name, np.mean(shortfalls == 0).item(), _MIN_SAME_CHOICE, ".1%")
    name = "Largest shortfall to its choice, in log-probability"
    check.at_most(name, shortfalls.max(), _MAX_SHORTFALL, ".3f")
    name = "Mean difference in log-probability"
    check.at_most(name, differences.mean(), _MAX_MEAN_DIFFERENCE, ".4f")
    check.notes.append(f"Excerpts: {len(comparisons)}, with {len(shortfalls)} tokens.")
    return check


def check_consistency(measured: Measurements) -> Check:
    check = Check("One pass, windows and drafts")
    check.gaps = measured.gaps(PLAIN, DRAFTING)
    runs = [run for ways in measured.runs.values() for run in ways.values()]
    if runs:
        incomplete = sum(not run.is_whole for run in runs)
        check.at_most("Transcripts with speech missing", incomplete, 0, "d")
    for way, limit in _MAX_WER_TO_ONE_PASS.items():
        pairs = _beside_one_pass(measured.runs, way)
        if rates := error_rates((one.turns, other.turns) for one, other in pairs):
            check.at_most(f"{way} against one pass, WER", rates.wer, limit, ".1%")
            name = f"{way} against one pass, tcpWER"
            check.at_most(name, rates.tcpwer, limit + _SPEAKER_ALLOWANCE, ".1%")
        elif not check.gaps:
            check.gaps.append("No recording with speech fits one pass and can be cut.")
    if _beside_one_pass(measured.runs, DRAFTS) and not any(
        run.drafted_itself for run in runs
    ):
        check.notes.append(
            f"No recording drafted itself, which takes one pass of {LONG_S} s or more. "
            "Shorter ones were given their windows' transcript as the draft."
        )
    return check


def check_error_rates(measured: Measurements, max_wer: float) -> Check:
    check = Check("Error rates", gaps=measured.gaps(PLAIN))
    for way in (ONE_PASS, WINDOWS, DRAFTS):
        if rates := error_rates(
            (recording.reference, ways[way].turns)
            for recording, ways in measured.runs.items()
            if recording.reference is not None and way in ways
        ):
            limit = max_wer + _SPEAKER_ALLOWANCE
            check.at_most(f"{way}, WER", rates.wer, max_wer, ".1%")
            check.at_most(f"{way}, cpWER", rates.cpwer, limit, ".1%")
            check.at_most(f"{way}, tcpWER", rates.tcpwer, limit, ".1%")
    if not (check.figures or check.gaps):
        check.gaps.append("No recording has a reference transcript with words in it.")
    return check


def _gain(pairs: Sequence[tuple[Run, Run]], cost: str) -> float:
    before, after = (sum(getattr(run, cost) for run in side) for side in zip(*pairs))
    return before / after


def check_speed(measured: Measurements) -> Check:
    check = Check("Speed", gaps=measured.gaps(PLAIN, DRAFTING, TRANSFORMERS))
    if comparisons := measured.comparisons:
        tokens = sum(len(one.shortfalls) for one in comparisons)
        ours = tokens / sum(one.vllm_s for one in comparisons)
        tokens = sum(one.transformers_tokens for one in comparisons)
        theirs = tokens / sum(one.transformers_s for one in comparisons)
        name = "Tokens a second, with Transformers' as the limit"
        check.at_least(name, ours, theirs, ".1f")
    for way in (ONE_PASS, WINDOWS, DRAFTS):
        if own := [(r, ways[way]) for r, ways in measured.runs.items() if way in ways]:
            speed = sum(r.seconds for r, _ in own) / sum(run.seconds for _, run in own)
            check.at_least(f"{way}, seconds of audio a second", speed, 1, ".1f")
    if pairs := _beside_one_pass(measured.runs, DRAFTS):
        check.at_least("Drafts, times fewer steps", _gain(pairs, "steps"), 1.2, ".2f")
    for way in (WINDOWS, DRAFTS):
        if pairs := _beside_one_pass(measured.runs, way, LONG_S):
            name = f"{way}, times as fast as one pass"
            check.at_least(name, _gain(pairs, "seconds"), 1, ".2f")
    if measured.runs and not _beside_one_pass(measured.runs, WINDOWS, LONG_S):
        check.notes.append(
            "Windows and drafts were not timed against one pass, "
            f"because no pass was {LONG_S} s or longer."
        )
    return check


def run_checks(measured: Measurements, max_wer: float) -> list[Check]:
    return [
        check_agreement(measured),
        check_consistency(measured),
        check_error_rates(measured, max_wer),
        check_speed(measured),
    ]


def overall_verdict(checks: Sequence[Check]) -> str:
    verdicts = {check.verdict for check in checks}
    return next(verdict for verdict in (FAIL, NOT_RUN, PASS) if verdict in verdicts)
