"""Which runs are of one method, and which on one task."""

import collections
import dataclasses
import hashlib
import re
from collections.abc import Callable, Sequence
from typing import Any

from paceline.errors import listing, some
from paceline.runs import provenance
from paceline.runs.files import Run
from paceline.settings.text import spell

_NO_DIFFERENCE = ("algorithm", "seed", "seeds", "log_every", "eval_every", "eval_envs")
_OF_TASK = ("env", "data", "hide")


@dataclasses.dataclass
class Member:
    run: Run
    settings: dict[str, Any]
    chosen: set[str]
    """The settings that were given for it, and did not come from defaults or presets."""
    task: str = ""
    """The env, with whichever of its options and datasets differ."""
    method: str = ""
    """The algorithm, with whichever of its settings differ on an env."""
    swept: dict[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, run: Run) -> "Member":
        # Files of one name may have been edited, or be other files.
        digests = collections.defaultdict(list)
        changed = (
            (key, digest)
            for change in run.summary.get("changes", ())
            for key, digest in change["sources"].items()
            if key not in change["unverified"]
        )
        for key, digest in (*sorted(run.summary["sources"].items()), *changed):
            digests[key.partition(":")[0]] += [digest] if digest else []
        versions = {f"{name}.version": _shorten_digests(each) for name, each in digests.items() if each}
        return cls(run, run.summary["settings"] | versions, {*run.summary.get("chosen", ())})

    def is_added_default(self, key: str) -> bool:
        """Return whether the setting `key` has the value that older runs, which lack it, were trained with."""
        return key in self.run.summary.get("added_defaults", ())

    def rates(self) -> dict[str, Any]:
        return {key: value for key, value in self.settings.items() if key.endswith("_lr")}


def _shorten_digests(digests: list[str]) -> str:
    return (digests[0] if len(digests) == 1 else hashlib.sha256(repr(digests).encode()).hexdigest())[:6]


def grouped(runs: Sequence[Run], remarks: list[str]) -> list[Member]:
    members = [Member.of(run) for run in runs]
    for same_env in _by(members, lambda each: each.settings["env"]):
        _name_tasks(same_env, remarks)
    for family in _by(members, lambda each: each.settings["algorithm"]):
        _join_rates(family)
        _name_methods(family, remarks)
    _remark_on_provenance(members, remarks)
    return members


def _remark_on_provenance(members: list[Member], remarks: list[str]) -> None:
    if mixed := [each.run for each in members if each.run.summary.get("changes")]:
        cases = [f"{run.path} ({'; '.join(map(provenance.describe_change, run.summary['changes']))})" for run in mixed]
        remarks.append(_label("Resumed with changed code or package versions:", [f"{some(cases)}."]))
    for same_task in _by(members, lambda each: each.task):
        keys = {key for each in same_task for key in provenance.list_unidentified(each.run.summary["sources"])}
        if keys and len(same_task) > 1:
            names = listing(map(provenance.describe_key, sorted(keys)), "and")
            remarks.append(
                _label(f"On {same_task[0].task}, {names} cannot be compared between runs, and may differ.", [])
            )


def _name_tasks(same_env: list[Member], remarks: list[str]) -> None:
    """Options can change what a return means, so they make another task and not another method."""
    # With one dataset, methods that use it and those that do not are on the same task.
    one_dataset = len({each.settings.get("data.version") for each in same_env} - {None}) < 2
    telling = {*_OF_TASK} - ({"data"} if one_dataset else set())
    named, words = _words([same_env], [key for key in _keys(same_env) if key.partition(".")[0] in telling])
    for each, own in zip(same_env, words, strict=True):
        each.task = _label(each.settings["env"], own)
    if options := [key for key in named if key.startswith("env.") and not key.endswith(".version")]:
        remark = (
            f"counts as another env for each {listing(options, 'and')}, since returns may not compare across those."
        )
        remarks.append(_label(same_env[0].settings["env"], [remark]))


def _join_rates(family: list[Member]) -> None:
    """If every run has one value for all of its learning rates, that is shown as `lr`."""
    if not all(len({*map(spell, each.rates().values())}) == 1 for each in family):
        return
    for each in family:
        rates = each.rates()
        if each.chosen & rates.keys():
            each.chosen.add("lr")
        others = {key: value for key, value in each.settings.items() if key not in rates}
        each.settings = {"lr": next(iter(rates.values()))} | others


def _name_methods(family: list[Member], remarks: list[str]) -> None:
    keys = [key for key in _keys(family) if key not in _NO_DIFFERENCE and key.partition(".")[0] not in _OF_TASK]
    cells = _by(family, lambda each: each.task)
    named, words = _words(cells, keys)
    for each, own in zip((each for cell in cells for each in cell), words, strict=True):
        each.method = _label(each.settings["algorithm"], own)
        each.swept = {key: each.settings.get(key) for key in named}
    for same in _by(family, lambda each: each.method):
        if unlike := [key for key in keys if _is_given(key, same) and _has_distinct_values(same, key)]:
            remarks.append(f"{same[0].method} counts as one method, though its {', '.join(unlike[:5])} differ by env.")


def _words(cells: list[list[Member]], keys: list[str]) -> tuple[list[str], list[list[str]]]:
    """The keys that differ within any cell, and each member's `key=value`s for those.

    Those that only follow from others, as presets do, are left out. So are values that nobody chose.
    """
    members, named = [each for cell in cells for each in cell], []
    varies = {key: [_has_distinct_values(cell, key) for cell in cells] for key in keys}
    labels: list[Any] = [i for i, cell in enumerate(cells) for _ in cell]
    given = {key: _is_given(key, members) for key in keys if any(varies[key])}
    for key in sorted(given, key=lambda key: not given[key]):
        finer = [(label, _get_comparison_key(each, key)) for label, each in zip(labels, members, strict=True)]
        if given[key] or len(set(finer)) > len(set(labels)):
            labels, named = finer, [*named, key]
    words = []
    for i, cell in enumerate(cells):
        unexplained = {
            key
            for key in named
            if varies[key][i] and _has_distinct_values([each for each in cell if key not in each.chosen], key)
        }
        words += [
            [
                f"{key}={spell(each.settings[key])}"
                for key in named
                if key in each.settings
                and (key in each.chosen or (key in unexplained and not each.is_added_default(key)))
            ]
            for each in cell
        ]
    return named, words


def _is_given(key: str, members: list[Member]) -> bool:
    is_code = key.endswith(".version") and key != "data.version" and key.count(".") == 1
    return is_code or any(key in each.chosen for each in members)


def _by(members: list[Member], key: Callable[[Member], str]) -> list[list[Member]]:
    groups = collections.defaultdict(list)
    for each in members:
        groups[key(each)].append(each)
    return list(groups.values())


def _keys(members: list[Member]) -> list[str]:
    return [*dict.fromkeys(key for each in members for key in each.settings)]


def _get_comparison_key(member: Member, key: str) -> str:
    return spell(None if member.is_added_default(key) else member.settings.get(key))


def _has_distinct_values(members: list[Member], key: str) -> bool:
    return len({_get_comparison_key(each, key) for each in members}) > 1


def _label(name: str, words: list[str]) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", " ".join([name, *words]))
