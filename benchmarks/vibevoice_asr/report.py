# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What every benchmark leaves behind: a table, JSON and a plot."""

import json
import os
import platform
import statistics
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from matplotlib.figure import Figure

Row = dict[str, Any]


class Spread(float):
    """The median of repeated measurements. Tables and plots also give their range."""

    values: list[float]

    def __new__(cls, values: Iterable[float]) -> "Spread":
        values = list(values)
        self = super().__new__(cls, statistics.median(values))
        self.values = values
        return self

    def over(self, other: "Spread") -> "Spread":
        """The ratio within each round, which the machine's drift moves least."""
        return Spread(a / b for a, b in zip(self.values, other.values))


def machine() -> dict[str, Any]:
    cpu = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    return {
        "cpu": f"{cpu} ({torch.backends.cpu.get_cpu_capability()})",
        "cores": len(os.sched_getaffinity(0)),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        "torch": torch.__version__,
        "transformers": transformers.__version__,
    }


def _range(value: float) -> tuple[float, float]:
    values = value.values if isinstance(value, Spread) else [value]
    return min(values), max(values)


def _with_samples(row: Row) -> Row:
    samples = {k: v.values for k, v in row.items() if isinstance(v, Spread)}
    return {**row, "samples": samples} if samples else row


def _cell(value: object) -> str:
    if isinstance(value, Spread):
        median, low, high = map(_cell, (float(value), *_range(value)))
        return median if low == high else f"{median} ({low} to {high})"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    if isinstance(value, bool):
        return "Yes" if value else "No"
    return "" if value is None else str(value)


def _plot(rows: Sequence[Row], metrics: Sequence[str], path: Path) -> None:
    cases = list(dict.fromkeys(row["case"] for row in rows))
    contenders = list(dict.fromkeys(row["contender"] for row in rows))
    figure = Figure(figsize=(5 * len(metrics), 4.5), layout="constrained")
    height = 0.8 / len(contenders)
    (plots,) = figure.subplots(1, len(metrics), sharey=True, squeeze=False)
    for axes, metric in zip(plots, metrics):
        for i, contender in enumerate(contenders):
            own = [r for r in rows if r["contender"] == contender and r.get(metric)]
            places = [
                cases.index(row["case"]) - 0.4 + height * (i + 0.5) for row in own
            ]
            values = [row[metric] for row in own]
            axes.barh(places, values, height, label=contender, color=f"C{i}")
            for place, value in zip(places, values):
                axes.hlines(place, *_range(value), color="black")
        axes.set(title=metric, yticks=range(len(cases)), yticklabels=cases)
    axes.invert_yaxis()
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4
    )
    figure.savefig(path)


def save(
    output: Path, rows: Sequence[Row], plotted: Sequence[str], **facts: object
) -> None:
    """Write `rows` as `output`.json and `output`.png."""
    output.parent.mkdir(parents=True, exist_ok=True)
    result = {**machine(), **facts, "rows": [_with_samples(row) for row in rows]}
    text = json.dumps(result, indent=2, default=str)
    output.with_suffix(".json").write_text(text + "\n")
    _plot(rows, plotted, output.with_suffix(".png"))


def as_markdown(
    rows: Sequence[Row], hidden: Collection[str] = (), **facts: object
) -> str:
    """A list of the facts, and a table of all columns but the `hidden` ones."""
    keys = [key for key in {key: 0 for row in rows for key in row} if key not in hidden]
    table = [
        [key[0].upper() + key[1:] for key in keys],
        ["---"] * len(keys),
        *([_cell(row.get(key)) for key in keys] for row in rows),
    ]
    lines = [f"- {key}: {_cell(value)}" for key, value in facts.items()]
    lines += ["", *(f"| {' | '.join(cells)} |" for cells in table)]
    return "\n".join(lines) + "\n"


def write(
    output: Path,
    rows: Sequence[Row],
    plotted: Sequence[str],
    hidden: Collection[str] = (),
    **facts: object,
) -> None:
    """Print `rows` as Markdown, and save them."""
    print(as_markdown(rows, hidden, **facts))
    save(output, rows, plotted, **facts)
