"""Each command's result, for people. Every function prints what `--json` would give as one value."""

import shlex
import statistics
from collections import Counter
from pathlib import Path
from typing import Any

from rich.console import Group, RenderableType

from paceline.display.rates import format_rate, split_seconds
from paceline.display.text import CUT_OFF, MOST_ROWS, console, number, table
from paceline.settings.text import spell

Result = dict[str, Any]


def run(summary: Result, path: Path) -> None:
    if not (seeds := summary["seeds"]):
        return
    columns = ("seed", "status", "last eval return", "env steps", "updates")
    rows = table(*columns, right=set(columns) - {"status"})
    for seed in seeds[:MOST_ROWS]:
        counts = (f"{seed[name]:,}" for name in ("env_steps", "updates"))
        rows.add_row(str(seed["seed"]), seed["status"], number(seed["return"]), *counts)
    if len(seeds) > MOST_ROWS:
        rows.caption = f"and {len(seeds) - MOST_ROWS:,} more in summary.json"
    _print(rows, f"{_outcome(summary)}. {_timing(summary)}.")
    carry_on = f"; to carry on: paceline resume {shlex.quote(str(path))}" if summary["status"] == "stopped" else ""
    print(f"Saved in {path}{carry_on}")


def sweep(summary: Result, path: Path) -> None:
    runs, is_planned = summary["runs"], summary["status"] == "planned"
    rows = table("run", "status", "score", right=["score"])
    for each in runs if is_planned else runs[:MOST_ROWS]:
        rows.add_row(each["name"] or each["path"], each["status"], number(each["score"]))
    counts = ", ".join(f"{count:,} {status}" for status, count in Counter(each["status"] for each in runs).items())
    failures = [f"{each['name'] or each['path']} failed: {each['error']}" for each in runs if each["error"]]
    _print(rows, f"{len(runs):,} in all: {counts}.", *failures)
    if is_planned:
        print(f"Nothing was trained. They go in {path}")
        return
    again = "" if summary["status"] in ("finished", "submitted") else " The same command trains what is missing."
    print(f"Saved in {path}.{again} To compare: paceline report {shlex.quote(str(path))}")


def report(result: Result) -> None:
    from paceline.analysis import tables

    parts: list[RenderableType] = []
    names = ("scores", "aggregates", "settings") if len(result["normalization"]["ranges"]) > 1 else ("scores",)
    for each in tables.tables(result).values():
        if each.name in names:
            rows = table(*each.columns, right=[name for i, name in enumerate(each.columns) if not each.is_text(i)])
            for row in each.rows:
                rows.add_row(*map(tables.text, row))
            parts += [rows, *tables.captions(result, each), ""]
    _print(*parts, *result["remarks"], *(f"Saved {path}" for path in result["files"]))


def assessment(result: Result) -> None:
    columns = ("seed", "return", "95% interval", "length", "trained for")
    rows = table(*columns, right=columns)
    for seed in result["seeds"][:MOST_ROWS]:
        name = f"{seed['seed']}{' (failed later)' if seed['status'] == 'failed' else ''}"
        trained = f"{seed['env_steps']:,} steps" if seed["env_steps"] else f"{seed['updates']:,} updates"
        rows.add_row(name, number(seed["return"]), _range(seed["interval"]), number(seed["means"]["length"]), trained)
    how = ", ".join(f"{key}={spell(result[key])}" for key in ("episodes", "greedy", "which"))
    spread = f"; 95% interval {_range(result['interval'])} over {result['interval_over']}" if result["interval"] else ""
    lines = [f"Mean return {number(result['mean'])}{spread} ({how})."]
    if "score" in result:
        lines.append(f"Score {number(result['score'])}.")
    if any("unfinished" in seed["means"] for seed in result["seeds"]):
        lines.append(CUT_OFF)
    if result["video"]:
        lines.append(f"Video saved in {result['video']}")
    _print(rows, *lines)


def dataset(result: Result) -> None:
    rows = table("array", "shape of a row", "type", "min", "max", right=("min", "max"))
    for key, each in result["arrays"].items():
        rows.add_row(key, str(each["shape"]), each["type"], number(each["min"]), number(each["max"]))
    lines = ["{data}: {episodes:,} episodes, {steps:,} steps, {terminations:,} terminations.".format_map(result)]
    usable = result["transitions"]
    if lost := result["steps"] - usable:
        lines.append(f"{lost:,} last steps have no next observation, which leaves {usable:,} to learn from.")
    for name in ("return", "length"):
        if spread := {key: number(value) for key, value in (result[name] or {}).items()}:
            lines.append(name.title() + ": mean {mean}, deviation {std}, from {min} to {max}.".format_map(spread))
    _print(*lines, rows, *result["remarks"])


def graph(result: Result) -> None:
    rows = table("", "name", "type", "shape")
    for side in ("input", "output"):
        for each in result[f"{side}s"]:
            rows.add_row(side, each["name"], each["type"], f"[{', '.join(map(str, each['shape']))}]")
    _print(rows)
    print(f"Saved seed {result['seed']}'s policy in {result['path']}")


def settings(result: Result) -> None:
    rows = table("setting", "value", "origin", "meaning")
    for key, row in result["settings"].items():
        rows.add_row(key, spell(row["value"]), row["origin"], row["meaning"])
    print(f"{result['algorithm']} on {result['env']}" if result["env"] else result["algorithm"])
    _print(rows, *result["remarks"])


def algorithms(entries: list[Result]) -> None:
    rows = table("algorithm", "actions", "learns from", "")
    for entry in entries:
        source = "data" if entry["from_data"] else "an env"
        rows.add_row(entry["name"], ", ".join(entry["actions"]), source, entry["summary"])
    _print(rows)
    print("For the envs: paceline list envs")


def envs(entries: list[Result]) -> None:
    for entry in entries:
        print(entry["name"] + (f"  (needs {entry['needs']})" if "needs" in entry else ""))


def _print(*parts: RenderableType) -> None:
    """These are wrapped to the terminal's width. A line that ends in a path to copy goes through `print` instead."""
    console().print(Group(*parts))


def _outcome(summary: Result) -> str:
    seeds = summary["seeds"]
    if summary["score"] is not None:
        median = statistics.median(seed.get("score", seed["return"]) for seed in seeds)
        spread = f" (mean of {len(seeds)} seeds; median {number(median)})" if len(seeds) > 1 else ""
        return f"Score {number(summary['score'])}{spread}"
    if summary["status"] == "stopped" and any(seed["return"] is not None for seed in seeds):
        return f"Stopped; those returns are from step {summary['evaluated_at']:,}"
    return summary["status"].capitalize()


def _timing(summary: Result) -> str:
    offline_updates, seeds = summary["settings"].get("offline_updates", 0), summary["seeds"]
    seconds = split_seconds(summary["train_seconds"], summary["timeline"], offline_updates)
    update_count = sum(min(seed["updates"], offline_updates) for seed in seeds)
    env_steps = sum(seed["env_steps"] for seed in seeds)
    rates = [format_rate(update_count, seconds.offline, "offline updates")] if offline_updates else []
    if env_steps or not offline_updates:
        rates.append(format_rate(env_steps, seconds.online, "steps"))
    times = "Trained in {train_seconds:.1f} s, compiled in {compile_seconds:.1f} s".format_map(summary)
    return f"{times}; {', then '.join(rates)}"


def _range(edges: list[float] | None) -> str:
    return "-" if edges is None else " to ".join(map(number, edges))
