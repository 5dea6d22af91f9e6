"""Learning curves: the mean over seeds of any logged metric, with its interval."""

import collections
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas

from paceline.analysis.methods import Member
from paceline.analysis.scores import Row
from paceline.errors import InputError, did_you_mean
from paceline.maths.intervals import margin

_CURVE_POINTS = 100


def curves(
    rows: pandas.DataFrame,
    members: Sequence[Member],
    counted: set[tuple[int, int]],
    scores: list[Row],
    metrics: Sequence[str],
    x: str | None,
    top: int,
) -> list[Row]:
    """For each metric and env, a line for each of the `top` methods there."""
    logged = set(rows.metric.dropna().unique())
    if unknown := [name for name in metrics if name not in logged]:
        others = f"There are {', '.join(sorted(logged)) or 'none yet'}."
        raise InputError(f"No run logged {unknown[0]}. {did_you_mean(unknown[0], logged, others)}")
    x = x or ("updates" if any(member.settings.get("offline_updates") for member in members) else "env_steps")
    shown = {env: [*own][:top] for env, own in itertools.groupby(scores, lambda row: row["env"])}
    losses = sorted(name for name in logged if name.startswith("loss/"))
    panels = [(name, env) for name in metrics for env in shown] or [
        *((f"{phase}/{own[0]['measure']}", env) for phase in ("eval", "train") for env, own in shown.items()),
        *((name, env) for env in shown for name in losses if env.partition(" ")[0] == "none"),
    ]
    drawn = {(row["method"], env) for env, own in shown.items() for row in own}
    wanted = [i for i, member in enumerate(members) if (member.method, member.task) in drawn]
    rows = rows[rows.metric.isin({name for name, _ in panels}) & rows.run.isin(wanted)]
    series, xs, ys = collections.defaultdict(list), rows[x].to_numpy(float), rows.value.to_numpy()
    for (metric, run, seed), at in rows.groupby(["metric", "run", "seed"], observed=True).indices.items():
        if (run, seed) in counted:
            series[metric, members[run].task, members[run].method].append((xs[at], ys[at]))
    result = []
    for metric, env in panels:
        lines = [
            {"method": row["method"], "failed": len(row["failed"]), **_line(series[metric, env, row["method"]])}
            for row in shown[env]
            if (metric, env, row["method"]) in series
        ]
        if lines:
            result.append({"metric": metric, "env": env, "x": x, "lines": lines})
    return result


def _line(seeds: list[tuple[np.ndarray, np.ndarray]]) -> dict[str, Any]:
    """The mean of the seeds that have reached each point, with Student's interval."""
    grid = np.unique(np.concatenate([x for x, _ in seeds]))
    grid = grid if len(grid) <= _CURVE_POINTS else np.linspace(grid[0], grid[-1], _CURVE_POINTS)
    values = np.array([np.interp(grid, x, y, left=np.nan, right=np.nan) for x, y in seeds])
    known = np.isfinite(values).any(0)
    values, count = np.ma.masked_invalid(values[:, known]), np.isfinite(values[:, known]).sum(0)
    mean = values.mean(0).filled()
    reach = np.ma.masked_invalid(margin(values.std(0, ddof=1).filled(np.nan), count))
    return {
        "x": grid[known].tolist(),
        "value": mean.tolist(),
        "interval": [(mean - reach).tolist(), (mean + reach).tolist()],
        "seeds": count.tolist(),
    }
