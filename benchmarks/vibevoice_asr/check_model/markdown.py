# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The report, in Markdown that can be pasted into a pull request."""

from collections.abc import Iterable, Mapping, Sequence

import regex as re

from .checks import FAIL, NOT_RUN, PASS, Check, overall_verdict
from .error_rates import error_rates
from .runs import Runs


def _text(value: object) -> str:
    """On one line, and with nothing that Markdown would take for its own."""
    return re.sub(r"[\\`*|<\[]|(?<!\w)_", r"\\\g<0>", " ".join(str(value).split()))


def _table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(_text, line))} |" for line in lines)


def _section(check: Check) -> list[str]:
    blocks = [f"### {check.title}: {check.verdict}"]
    rows = [
        (f.name, f.value, f.limit, PASS if f.is_met else FAIL) for f in check.figures
    ]
    if rows:
        blocks.append(_table(["Figure", "Value", "Limit", "Verdict"], rows))
    return blocks + [f"Not run. {_text(gap)}" for gap in check.gaps] + check.notes


def _each_run(runs: Runs) -> str:
    rows = []
    for recording, ways in runs.items():
        for way, run in ways.items():
            rates = error_rates([(recording.reference or [], run.turns)])
            rows.append(
                [
                    recording.path.name,
                    f"{recording.seconds:.0f} s",
                    way + ", its own" * run.drafted_itself,
                    run.windows,
                    run.steps,
                    f"{run.seconds:.1f} s",
                    *([f"{rate:.1%}" for rate in rates] if rates else [""] * 3),
                    "yes" if run.is_whole else "NO",
                ]
            )
    header = ["Recording", "Length", "Way", "Windows", "Steps", "Time"]
    table = _table([*header, "WER", "cpWER", "tcpWER", "Whole"], rows)
    return f"<details><summary>Each transcription</summary>\n\n{table}\n\n</details>"


def headline(checks: Sequence[Check]) -> str:
    verdict = overall_verdict(checks)
    return f"Model check: {'NOT ALL CHECKS RAN' if verdict == NOT_RUN else verdict}"


def write_report(
    checks: Sequence[Check], runs: Runs, facts: Mapping[str, object]
) -> str:
    blocks = [
        f"## {headline(checks)}",
        _table(["Check", "Verdict"], [(c.title, c.verdict) for c in checks]),
        "\n".join(f"- {name}: {_text(value)}" for name, value in facts.items()),
        *(block for check in checks for block in _section(check)),
        *([_each_run(runs)] if runs else []),
    ]
    return "\n\n".join(blocks) + "\n"
