"""Each method's final scores on each env, and those on one scale."""

import collections
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from paceline.analysis.methods import Member
from paceline.errors import InputError, some
from paceline.maths.intervals import interval

FEW_SEEDS = 5
Row = dict[str, Any]
Normalized = dict[tuple[str, str], np.ndarray]
"""Each seed's, by method and env."""


def final_scores(members: Sequence[Member], remarks: list[str]) -> tuple[list[Row], set[tuple[int, int]]]:
    """A row for each method on each env, best first; and the runs' seeds that count, each once."""
    cells: dict[tuple[str, str], dict[int, tuple[int, Row]]] = collections.defaultdict(dict)
    unscored, repeated = {each.task for each in members if "score" not in each.run.summary["seeds"][0]}, {}
    for i, member in sorted(enumerate(members), key=lambda each: -each[1].run.summary["evaluated_at"]):
        for seed in member.run.summary["seeds"]:
            if cells[member.method, member.task].setdefault(seed["seed"], (i, seed))[0] != i:
                repeated[str(member.run.path)] = None
    rows: list[Row] = []
    for (method, env), cell in cells.items():
        seeds = [seed for _, (_, seed) in sorted(cell.items())]
        runs = sorted({str(members[i].run.path) for i, _ in cell.values()})
        rows.append(
            {"method": method, "env": env, **_row(seeds, "return" if env in unscored else "score"), "runs": runs}
        )
    rows.sort(
        key=lambda row: (_by_value(row["env"]), row["env"], row["mean"] is None, -(row["mean"] or 0), row["method"])
    )

    def remark(text: str, cases: list[Row]) -> None:
        if cases:
            remarks.append(text.format(some([f"{row['method']} on {row['env']}" for row in cases])))

    remark(
        "Seeds failed in {}. An env's mean is of the others; across envs, a failed seed counts as 0, or as the "
        "lowest score if that is lower.",
        [row for row in rows if row["failed"]],
    )
    remark("Not finished, and so scored by their latest evaluation: {}.", [row for row in rows if row["unfinished"]])
    few = [row for row in rows if 0 < len(row["values"]) + len(row["failed"]) < FEW_SEEDS]
    remark(f"Fewer than {FEW_SEEDS} seeds, which is too few to conclude anything from: {{}}.", few)
    if repeated:
        remarks.append(f"A seed that another run has too is counted once: {some([*repeated])}.")
    return rows, {(i, seed) for cell in cells.values() for seed, (i, _) in cell.items()}


def _by_value(env: str) -> list[str | float]:
    """A key that puts a swept option's numbers in their own order.

    >>> sorted(["A env.size=10", "A env.size=9.5", "A env.size=-1e-05", "A"], key=_by_value)
    ['A', 'A env.size=-1e-05', 'A env.size=9.5', 'A env.size=10']
    """
    parts = re.split(r"(?<==)(-?\d+(?:\.\d+)?(?:e[+-]\d+)?)", env)
    return [float(part) if i % 2 else part for i, part in enumerate(parts)]


def _row(seeds: list[Row], measure: str) -> Row:
    """A seed that diverged has no score. One whose run crashed keeps that of its latest evaluation."""
    values = {str(seed["seed"]): seed[measure] for seed in seeds if seed[measure] is not None}
    failed = [seed["seed"] for seed in seeds if seed["status"] == "failed" and seed[measure] is None]
    return {
        "measure": measure,
        "mean": float(np.mean([*values.values()])) if values else None,
        "interval": interval([*values.values()]),
        "seeds": len(seeds),
        "env_steps": max(seed["env_steps"] for seed in seeds),
        "updates": max(seed["updates"] for seed in seeds),
        "failed": failed,
        "crashed": [seed["seed"] for seed in seeds if seed["status"] == "failed" and seed["seed"] not in failed],
        "unfinished": sum(seed["status"] != "finished" for seed in seeds) - len(failed),
        "values": values,
    }


def normalization(
    scores: list[Row], references: Mapping[str, tuple[float, float]] | None, remarks: list[str]
) -> tuple[str, dict[str, list[float]]]:
    """In words, and the scores that count as 0 and 1 on each env that can be compared."""
    seen = collections.defaultdict(list)
    for row in scores:
        seen[row["env"]] += row["values"].values()
    envs = [env for env, values in seen.items() if values]
    if references is not None:
        rule = "0 and 1 are the references that were given for each env."
        ranges = {env: _reference(env, references) for env in envs}
    elif all(row["measure"] == "score" for row in scores if row["values"]):
        rule, ranges = "Each is its benchmark's own score, divided by 100.", {env: [0.0, 100.0] for env in envs}
    else:
        rule = "0 and 1 are the lowest and the highest score seen on each env, so they change with the runs compared."
        ranges = {env: [min(seen[env]), max(seen[env])] for env in envs if min(seen[env]) < max(seen[env])}
    if left_out := [env for env in seen if env not in ranges]:
        remarks.append(f"Left out across envs, for having no scores or only equal ones: {some(left_out)}.")
    return rule, ranges


def _reference(env: str, references: Mapping[str, tuple[float, float]]) -> list[float]:
    bare = env.partition(" ")[0]
    edges = next((references[name] for name in (env, bare, bare.partition(":")[2]) if name in references), (0, 0))
    if edges[0] == edges[1]:
        given = some([*references]) or "nothing"
        raise InputError(
            f"references needs two different scores for {env}, and names {given}. Write `{env}: [LOW, HIGH]`."
        )
    return list(edges)


def normalized(scores: list[Row], ranges: Mapping[str, list[float]]) -> Normalized:
    """A failed seed counts as 0, or as the lowest score on its env if that is lower."""
    rows = {(row["method"], row["env"]): row for row in scores if row["env"] in ranges}
    result, lowest = {}, dict.fromkeys(ranges, 0.0)
    for (method, env), row in rows.items():
        low, high = ranges[env]
        result[method, env] = values = (np.array([*row["values"].values()]) - low) / (high - low)
        lowest[env] = min([lowest[env], *values])
    for (method, env), row in rows.items():
        result[method, env] = np.append(result[method, env], [lowest[env]] * len(row["failed"]))
    return {key: values for key, values in result.items() if len(values)}
