"""A report's figures. Methods differ in dashes and markers as well as in colour."""

import io
import math
import re
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#1A1A1A", "#CC79A7", "#E69F00", "#56B4E9")
"""Okabe and Ito's, less the yellow."""
_DASHES = ("-", (0, (5, 2)), (0, (1, 1.2)), (0, (6, 1.5, 1, 1.5)))
_MARKERS = "os^DvPX<>*h"
_WIDTH, _LINE, _LETTERS, _MOST_TICKS = 4.6, 0.17, 62, 8
_X_LABELS = {"env_steps": "env steps", "updates": "updates", "seconds": "seconds of training"}
STYLE: Any = {
    "font.size": 9,
    "text.parse_math": False,
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#777777",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "pdf.fonttype": 42,
    "svg.hashsalt": "paceline",
}


class Drawing(NamedTuple):
    section: str
    title: str
    content: bytes


def drawings(report: Mapping[str, Any], form: str, most_curves: int | None = None) -> list[Drawing]:
    """`form` is pdf, png or svg."""
    result = []
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for section, title, figure in _figures(report, most_curves):
            figure.savefig(content := io.BytesIO(), format=form, dpi=200)
            result.append(Drawing(section, title, content.getvalue()))
    return result


def file_word(title: str) -> str:
    return re.sub(r"[^\w.=]+", "-", title).strip("-")[:100]


def _figures(report: Mapping[str, Any], most_curves: int | None) -> Iterator[tuple[str, str, Figure]]:
    drawn = (
        line["method"]
        for lines in (report["profiles"], *(each["lines"] for each in report["curves"]))
        for line in lines
    )
    ranks = {name: i for i, name in enumerate(dict.fromkeys(drawn))}
    for each in report["curves"][:most_curves]:
        figure, axes = _with_lines(each["env"], each["lines"], "x", ranks)
        axes.set(xlabel=_X_LABELS[each["x"]], ylabel=_short(each["metric"], 36))
        axes.xaxis.set_major_formatter(EngFormatter(sep="") if each["x"] != "seconds" else "{x:g}")
        yield "curves", f"{each['metric']} on {each['env']}", figure
    if best := report["aggregates"][: len(report["profiles"])]:
        yield from _across_envs(report, best, ranks)
    for each in report["sensitivity"]:
        yield "settings", f"{each['algorithm']} by {each['key']}", _by_setting(each)


def _across_envs(
    report: Mapping[str, Any], best: Sequence[Mapping[str, Any]], ranks: Mapping[str, int]
) -> Iterator[tuple[str, str, Figure]]:
    for key, title in {"iqm": "Interquartile mean", "median": "Median", "optimality_gap": "Optimality gap"}.items():
        figure, axes = _with_bars(title, [(row["method"], row[key], ranks[row["method"]]) for row in best])
        axes.set_xlabel("normalised score" if key != "optimality_gap" else "shortfall from 1; lower is better")
        yield "aggregates", title, figure
    figure, axes = _with_lines("Performance profiles", report["profiles"], "thresholds", ranks)
    axes.set(xlabel="normalised score", ylabel="share of seeds above it", ylim=(-0.02, 1.02))
    yield "aggregates", "Performance profiles", figure
    first = best[0]["method"]
    if rivals := [(row["over"], row, ranks[row["over"]]) for row in report["improvements"] if row["method"] == first]:
        figure, axes = _with_bars(f"{first} against", rivals)
        axes.set(xlabel="probability of improvement", xlim=(-0.02, 1.02))
        axes.axvline(0.5, color="#777777", linewidth=1)
        yield "improvements", "Probability of improvement", figure


def _blank(title: str, height: float, below: float, left: float = 0.72) -> tuple[Figure, Axes]:
    """Sizes are in inches. Margins are set by hand, as a layout engine would draw everything twice."""
    whole = 0.36 + height + below
    figure = Figure((_WIDTH, whole))
    figure.text(0.02, 1 - 0.1 / whole, _short(title, 52), va="top", fontweight="bold")
    axes = figure.add_axes((left / _WIDTH, below / whole, 1 - (left + 0.2) / _WIDTH, height / whole))
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.yaxis.set_major_locator(MaxNLocator(5))
    return figure, axes


def _with_lines(
    title: str, lines: Sequence[Mapping[str, Any]], x: str, ranks: Mapping[str, int]
) -> tuple[Figure, Axes]:
    notes = [f" ({line['failed']} failed)" if line.get("failed") else "" for line in lines]
    labels = [f" {_short(line['method'], _LETTERS - len(note))}{note}" for line, note in zip(lines, notes, strict=True)]
    columns = max(72 // (max(map(len, labels)) + 10), 1)
    (figure, axes), handles = _blank(title, 2.5, 0.62 + _LINE * math.ceil(len(lines) / columns)), []
    for line in lines:
        rank, every = ranks[line["method"]], max(len(line[x]) // 6, 1)
        style: dict[str, Any] = _style(rank) | {
            "linestyle": _DASHES[rank % len(_DASHES)],
            "markevery": (rank % every, every),
        }
        handles += axes.plot(line[x], line["value"], linewidth=1.5, markersize=4, **style)
    # Few seeds give bands so wide that they would flatten the lines.
    low, high = axes.get_ylim()
    for line, handle in zip(lines, handles, strict=True):
        if line["interval"]:
            axes.fill_between(
                line[x],
                *np.array(line["interval"], float),
                color=handle.get_color(),
                alpha=0.3 / len(lines) ** 0.7,
                linewidth=0,
            )
    bottom, top = axes.get_ylim()
    axes.set_ylim(max(bottom, low - (high - low) / 4), min(top, high + (high - low) / 4))
    figure.legend(
        handles,
        labels,
        loc="lower left",
        ncols=columns,
        columnspacing=1.2,
        frameon=False,
        fontsize=8,
        handlelength=3.5,
        labelspacing=0.45,
    )
    return figure, axes


def _with_bars(title: str, rows: Sequence[tuple[str, Mapping[str, Any], int]]) -> tuple[Figure, Axes]:
    """Names stand beside their bars, or above them if they are long."""
    longest = max(len(name) for name, _, _ in rows)
    is_beside = longest <= _LETTERS // 3
    figure, axes = _blank(
        title, (0.28 if is_beside else 0.38) * len(rows) + 0.1, 0.55, 0.2 + is_beside * 0.075 * longest
    )
    for i, (name, estimate, rank) in enumerate(rows):
        axes.plot(
            estimate["interval"] or [],
            [i, i] if estimate["interval"] else [],
            color=_style(rank)["color"],
            linewidth=6,
            alpha=0.35,
            solid_capstyle="butt",
        )
        axes.plot(estimate["value"], i, markersize=6, **_style(rank))
        if not is_beside:
            axes.text(0.005, i - 0.24, _short(name, _LETTERS), transform=axes.get_yaxis_transform(), fontsize=8)
    axes.set_yticks(range(len(rows)), [name * is_beside for name, _, _ in rows], fontsize=8)
    axes.tick_params("y", length=0)
    axes.set_ylim(len(rows) - 0.5, -0.7)
    axes.spines["left"].set_visible(False)
    return figure, axes


def _by_setting(swept: Mapping[str, Any]) -> Figure:
    (figure, axes), points = _blank(f"{swept['algorithm']} by {swept['key']}", 2.0, 0.8), swept["points"]
    for i, point in enumerate(points):
        axes.plot(
            [i, i] if point["interval"] else [],
            point["interval"] or [],
            color=_COLOURS[0],
            linewidth=min(6, 150 / len(points)),
            alpha=0.35,
            solid_capstyle="butt",
        )
    axes.plot([point["value"] for point in points], linewidth=1, **_style(0))
    ticks = range(0, len(points), math.ceil(len(points) / _MOST_TICKS))
    letters = 48 // len(ticks)
    axes.set_xticks(
        ticks, [textwrap.fill(_short(points[i]["setting"], 2 * letters), letters) for i in ticks], fontsize=8
    )
    axes.set(xlabel=_short(swept["key"], 40), ylabel="IQM of normalised score", xlim=(-0.5, len(points) - 0.5))
    return figure


def _style(rank: int) -> dict[str, Any]:
    return {"color": _COLOURS[rank % len(_COLOURS)], "marker": _MARKERS[rank % len(_MARKERS)]}


def _short(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 3]}…{text[most // 3 + 1 - most :]}"
