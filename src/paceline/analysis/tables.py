"""A report's tables, and those as CSV, Markdown and LaTeX. Names from users stay text in each."""

import csv
import io
import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from paceline.errors import listing

_MEASURES = {"iqm": "IQM", "median": "median", "optimality_gap": "optimality gap"}
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}
_LATEX |= {each: f"\\{each}" for each in "&%$#_{}"}


class Estimate(NamedTuple):
    value: float | None
    interval: list[float] | None

    def __str__(self) -> str:
        """To about the precision that the interval allows.

        >>> str(Estimate(493.21, [480.4, 506.02])), str(Estimate(0.51234, [0.47, 0.554])), str(Estimate(-1.5, None))
        ('493 (480 to 506)', '0.512 (0.470 to 0.554)', '-1.50')
        """
        if self.value is None:
            return "-"
        size = (self.interval[1] - self.interval[0] if self.interval else 0) or abs(self.value) / 10 or 1
        places = min(max(1 - math.floor(math.log10(size)), 0), 6)
        value, *edges = (f"{each:,.{places}f}" for each in (self.value, *(self.interval or ())))
        return f"{value} ({' to '.join(edges)})" if edges else value


class Table(NamedTuple):
    name: str
    title: str
    columns: list[str]
    rows: list[list[Any]]
    """Text, counts and estimates."""

    def is_text(self, column: int) -> bool:
        return isinstance(self.rows[0][column], str)


def text(cell: Any) -> str:
    return f"{cell:,}" if isinstance(cell, int) else str(cell)


def tables(report: Mapping[str, Any]) -> dict[str, Table]:
    def estimate(row: Mapping[str, Any]) -> Estimate:
        return Estimate(row["value"], row["interval"])

    def status(row: Mapping[str, Any]) -> str:
        causes = {"FAILED": row["failed"], "CRASHED": row["crashed"]}
        words = [f"{cause}: seed {listing(map(str, seeds), 'and')}" for cause, seeds in causes.items() if seeds]
        if unfinished := row["unfinished"] - len(row["crashed"]):
            words.append(f"{unfinished} unfinished")
        return "; ".join(words) or "finished"

    unit = "env_steps" if all(row["env_steps"] for row in report["scores"]) else "updates"
    scores = [
        [
            row["env"],
            row["method"],
            Estimate(row["mean"], row["interval"]),
            row["measure"],
            row["seeds"],
            row[unit],
            status(row),
        ]
        for row in report["scores"]
    ]
    ranges = [
        [env, *(Estimate(edge, None) for edge in edges)] for env, edges in report["normalization"]["ranges"].items()
    ]
    across = [[row["method"], *(estimate(row[key]) for key in _MEASURES)] for row in report["aggregates"]]
    better = [[row["method"], row["over"], estimate(row)] for row in report["improvements"]]
    settings = [
        [each["algorithm"], each["key"], point["setting"], estimate(point)]
        for each in report["sensitivity"]
        for point in each["points"]
    ]
    every = [
        Table(
            "scores", "Final scores", ["env", "method", "mean", "of", "seeds", unit.replace("_", " "), "status"], scores
        ),
        Table("aggregates", "Across envs", ["method", *_MEASURES.values()], across),
        Table("improvements", "Probability of improvement", ["method", "over", "probability"], better),
        Table("settings", "By setting", ["algorithm", "setting", "value", "IQM"], settings),
        Table("normalisation", "Normalisation", ["env", "counts as 0", "counts as 1"], ranges),
    ]
    return {table.name: table for table in every if table.rows}


def as_csv(table: Table) -> str:
    """An estimate takes three columns. Text that a spreadsheet would run as a formula gets an apostrophe."""

    def cells(cell: Any) -> list[Any]:
        if isinstance(cell, Estimate):
            return [cell.value, *(cell.interval or [None, None])]
        is_formula = isinstance(cell, str) and re.match(r"\s*[=+@-]", cell) and not re.fullmatch(r"-[\d.e+-]+", cell)
        return [f"'{cell}" if is_formula else cell]

    names = (
        [name, f"{name} low", f"{name} high"] if isinstance(cell, Estimate) else [name]
        for name, cell in zip(table.columns, table.rows[0], strict=True)
    )
    writer = csv.writer(content := io.StringIO(), lineterminator="\n")
    writer.writerow(name for each in names for name in each)
    writer.writerows([each for cell in row for each in cells(cell)] for row in table.rows)
    return content.getvalue()


def as_markdown(table: Table, notes: list[str]) -> str:
    def escaped(cell: Any) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#!]", r"\\\g<0>", " ".join(text(cell).split()))

    rule = ["---" if table.is_text(i) else "---:" for i in range(len(table.columns))]
    lines = ("| " + " | ".join(row) + " |" for row in (table.columns, rule, *(map(escaped, row) for row in table.rows)))
    return "\n\n".join([f"## {table.title}", "\n".join(lines), *map(escaped, notes)]) + "\n"


def as_latex(table: Table, notes: list[str]) -> str:
    """It needs the booktabs package."""

    def escaped(cell: Any) -> str:
        return "".join(_LATEX.get(each, each) for each in " ".join(text(cell).split()))

    def line(row: list[Any]) -> str:
        cells = (str(cell).replace("-", "$-$") if isinstance(cell, Estimate) else escaped(cell) for cell in row)
        return " & ".join(cells) + r" \\"

    layout = "".join("l" if table.is_text(i) else "r" for i in range(len(table.columns)))
    body = [r"\toprule", line(table.columns), r"\midrule", *map(line, table.rows), r"\bottomrule"]
    caption = rf"\caption{{{escaped(' '.join([f'{table.title}.', *notes]))}}}"
    tabular = [rf"\begin{{tabular}}{{{layout}}}", *body, r"\end{tabular}"]
    return "\n".join([r"\begin{table}", r"\centering", caption, *tabular, r"\end{table}", ""])


def notes(report: Mapping[str, Any], table: Table) -> list[str]:
    """For a table that may be copied out on its own, and so brings the report's remarks with it."""
    return captions(report, table) + ([] if table.name == "normalisation" else report["remarks"])


def captions(report: Mapping[str, Any], table: Table) -> list[str]:
    """What its numbers are."""
    if table.name == "scores":
        return ["The mean over seeds, with its 95% Student's t interval."]
    if table.name == "normalisation":
        return [report["normalization"]["rule"]]
    what = {
        "aggregates": "The interquartile mean and the median of normalised scores, and how far they fall short of 1.",
        "improvements": "The chance that a seed of one beats a seed of the other, on an env drawn at random.",
        "settings": "The interquartile mean, over the envs and other settings that every value was run with.",
    }[table.name]
    scale = [] if table.name == "improvements" else [f"Scores are normalised. {report['normalization']['rule']}"]
    return [f"{what} Intervals are 95%, from a bootstrap of seeds within each env, where there are enough.", *scale]
