"""The code and the package versions that a run has trained with, as its summary records them.

`sources` and `versions` hold those of its first step. Each entry of `changes` has a `step`, the `sources` and
`versions` that took other values from there, and the keys that were `unverified` there: they may have changed.

| Key of `sources` | Digest of |
|---|---|
| ROLE | the file that `algorithm`, `env`, `encoder` or `memory` names, or None for an object; `data`; `init_from` |
| ROLE:MODULE | a user module that it imports; in a change, an empty string if it no longer does |
| ROLE:<object> | the object's fingerprint, or None if it has none |
| env.KEY | the files or objects in that option, or None if an object has no fingerprint |
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from paceline.errors import listing

Sources = Mapping[str, str | None]
OBJECT_SUFFIX = ":<object>"


class Comparison(NamedTuple):
    changed: list[str]
    unverified: list[str]


def get_latest(summary: Mapping[str, Any], section: str) -> dict[str, Any]:
    """Return the "sources" or "versions" `section` of `summary` with all of its changes applied."""
    latest = dict(summary[section])
    for change in summary.get("changes", ()):
        latest |= change[section]
    return {key: value for key, value in latest.items() if value != ""}


def records_dependencies(summary: Mapping[str, Any]) -> bool:
    """Return False for the `summary` of a run from the first release, whose `sources` have only ROLE keys."""
    return "changes" in summary


def list_unidentified(sources: Sources) -> list[str]:
    """Return the keys of `sources` that stand for an object with no fingerprint."""
    return [key for key, digest in sources.items() if digest is None and key + OBJECT_SUFFIX not in sources]


def compare_sources(summary: Mapping[str, Any], sources: Sources) -> Comparison:
    """Compare `sources` with the latest in `summary`."""
    recorded = get_latest(summary, "sources")
    if "init_from" not in sources:  # A run that resumes no longer reads it.
        recorded.pop("init_from", None)
    keys = [key for key in {**recorded, **sources} if recorded.get(key, "") != sources.get(key, "")]
    unrecorded = [] if records_dependencies(summary) else [key for key in keys if recorded.get(key) is None]
    changed = [key for key in keys if key not in unrecorded]
    return Comparison(
        changed, [key for key in {**recorded, **sources} if key in (*unrecorded, *list_unidentified(sources))]
    )


def build_change(
    summary: Mapping[str, Any], sources: Sources, versions: Mapping[str, str], step: int
) -> dict[str, Any] | None:
    """Return the entry of `changes` for a run with `summary` that resumes at `step`, or None if nothing differs."""
    changed, unverified = compare_sources(summary, sources)
    recorded = get_latest(summary, "versions")
    differences = {
        "sources": {key: sources.get(key, "") for key in (*changed, *unverified)},
        "versions": {name: version for name, version in versions.items() if recorded.get(name, version) != version},
        "unverified": [key for key in unverified if key not in changed],
    }
    return {"step": step, **differences} if any(differences.values()) else None


def describe_key(key: str) -> str:
    """Return a noun phrase for a `key` of `sources`.

    >>> [describe_key(key) for key in ("env", "env:rewards", "env:<object>", "env.prices")]
    ['the env', "the env's module rewards", 'the env from Python', 'the content of env.prices']
    """
    role, _, module = key.partition(":")
    if key.endswith(OBJECT_SUFFIX):
        return f"the {role} from Python"
    return f"the {role}'s module {module}" if module else f"the content of {key}" if "." in key else f"the {key}"


def describe_change(change: Mapping[str, Any]) -> str:
    """Return a clause for an entry of `changes`, such as "at step 200, the env changed"."""
    changed = [describe_key(key) for key in change["sources"] if key not in change["unverified"]]
    clauses = [f"{listing(changed, 'and')} changed"] if changed else []
    if change["unverified"]:
        clauses.append(f"{listing(map(describe_key, change['unverified']), 'and')} may have changed")
    clauses += [f"{name} changed to {version}" for name, version in change["versions"].items()]
    return f"at step {change['step']:,}, {listing(clauses, 'and')}"
