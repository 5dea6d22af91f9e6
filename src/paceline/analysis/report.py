"""Every number of a report, as plain data. The terminal, the page, the figures and the tables all show this."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from paceline.analysis import output, scores, statistics, study
from paceline.analysis.curves import curves
from paceline.analysis.methods import Member, grouped
from paceline.analysis.request import Request
from paceline.errors import some
from paceline.runs.files import FilePath, Run, Sweep, path_of
from paceline.settings.text import spell


def compare(runs: Sequence[Run | Sweep | FilePath], settings: Mapping[str, Any]) -> dict[str, Any]:
    """The report, with the `files` that it has been written to."""
    request = Request.of(settings)
    output.check(request)
    given = [one for each in runs for one in (each if isinstance(each, Sweep | list | tuple) else [each])]
    missing = [each.path for each in given if isinstance(each, Run) and not each.summary["seeds"]]
    report = _build([path for path in map(path_of, given) if path not in missing], missing, request)
    return report | {"files": output.write(report, request)}


def _build(paths: Sequence[Path], missing: Sequence[Path], request: Request) -> dict[str, Any]:
    """`missing` are runs that were planned, and have no folder."""
    remarks: list[str] = []
    members = grouped(study.find(paths, missing, remarks), remarks)
    rows, counted = scores.final_scores(members, remarks)
    rule, ranges = scores.normalization(rows, request.references, remarks)
    normalized, methods = scores.normalized(rows, ranges), [*dict.fromkeys(row["method"] for row in rows)]
    complete = {
        name: [normalized[name, env] for env in ranges]
        for name in methods
        if ranges and all((name, env) in normalized for env in ranges)
    }
    if partial := [name for name in methods if name not in complete and ranges]:
        remarks.append(f"Not compared across envs, for want of a score on every one: {some(partial)}.")
    aggregates = sorted((_aggregate(*each) for each in complete.items()), key=lambda row: -row["iqm"]["value"])
    best = [row["method"] for row in aggregates[: request.top]]
    if len(methods) > request.top:
        remarks.append(
            f"Figures and pairwise comparisons are of the best {request.top} of {len(methods):,} methods, whose scores "
            "are optimistic for having been chosen."
        )
    if request.x == "seconds":
        remarks.append(
            "Seconds are those of all the seeds and runs that trained together, on whatever machine they had."
        )
    metrics = study.read_metrics([member.run for member in members])
    return {
        "runs": len(members),
        "seeds": sum(row["seeds"] for row in rows),
        "remarks": remarks,
        "scores": rows,
        "normalization": {"rule": rule, "ranges": ranges},
        "aggregates": aggregates,
        "profiles": _profiles({name: complete[name] for name in best}),
        "improvements": [_improvement(a, b, complete) for a, b in itertools.combinations(best, 2)],
        "sensitivity": _sensitivity(members, normalized, remarks),
        "metrics": sorted(metrics.metric.dropna().unique()),
        "curves": curves(metrics, members, counted, rows, request.metric, request.x, request.top),
    }


def _aggregate(method: str, strata: statistics.Strata) -> dict[str, Any]:
    measures = {
        "iqm": statistics.interquartile_mean,
        "median": statistics.median,
        "optimality_gap": statistics.optimality_gap,
    }
    return {"method": method, **dict(zip(measures, statistics.estimates(strata, *measures.values()), strict=True))}


def _profiles(methods: Mapping[str, statistics.Strata]) -> list[dict[str, Any]]:
    every = np.concatenate([[0, 1], *itertools.chain.from_iterable(methods.values())])
    thresholds = np.linspace(every.min(), every.max(), 41)
    profile = functools.partial(statistics.profile, thresholds=thresholds)
    return [
        {
            "method": name,
            "thresholds": thresholds.tolist(),
            **statistics.estimates(strata, profile, cost=len(thresholds))[0],
        }
        for name, strata in methods.items()
    ]


def _improvement(first: str, second: str, methods: Mapping[str, statistics.Strata]) -> dict[str, Any]:
    both = [*methods[first], *methods[second]]
    return {
        "method": first,
        "over": second,
        **statistics.estimates(both, statistics.improvement, cost=max(map(len, both)))[0],
    }


def _sensitivity(members: Sequence[Member], normalized: scores.Normalized, remarks: list[str]) -> list[dict[str, Any]]:
    """For each value of a setting, the IQM over the envs and the other settings that all its values were run with."""
    cells: dict[tuple[str, str], dict[str, dict[Any, np.ndarray]]] = {}
    values, result, confounded = {}, [], []
    for member in (member for member in members if (member.method, member.task) in normalized):
        for key, value in member.swept.items():
            # A core's sizes exist only with that core.
            others = (
                member.task,
                str([each for each in member.swept.items() if each[0] != key and not each[0].startswith(f"{key}.")]),
            )
            by_value = cells.setdefault((member.settings["algorithm"], key), {})
            by_value.setdefault(spell(value), {})[others] = normalized[member.method, member.task]
            values[spell(value)] = value
    for (algorithm, key), by_value in cells.items():
        shared = sorted(set.intersection(*map(set, by_value.values())))
        if not shared:
            confounded.append(f"{key} of {algorithm}")
        elif len(by_value) > 1:
            is_number = all(type(values[text]) in (int, float) for text in by_value)
            points = [
                {
                    "setting": text,
                    **statistics.estimates([by_value[text][each] for each in shared], statistics.interquartile_mean)[0],
                }
                for text in sorted(by_value, key=values.__getitem__ if is_number else str)
            ]
            result.append({"algorithm": algorithm, "key": key, "conditions": len(shared), "points": points})
    if confounded:
        remarks.append(
            f"Not shown by setting, as the values did not run on the same envs with all else equal: {some(confounded)}."
        )
    return result
