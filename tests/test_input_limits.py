"""Oversized YAML, out-of-range counts and damaged summaries are refused with a message that names the cause."""

import json
import shutil
from pathlib import Path

import pytest

import paceline
from paceline.settings.text import read_assignments, read_file

STORED_RUN = Path(__file__).with_name("stored") / "format-1" / "ppo"


def build_alias_chain(template, length):
    """A flow sequence in which each item is `template`, with every @ an alias of the item before it."""
    items = (f"&a{index + 1} {template.replace('@', f'*a{index}')}" for index in range(length))
    return f"[&a0 {{key: 1}}, {', '.join(items)}]"


OVERSIZED_YAML = {
    "list aliases": (build_alias_chain("[@, @, @, @, @, @, @, @, @]", 10), "aliases that expand"),
    "merge keys": (build_alias_chain("{<<: [@, @, @, @, @, @, @, @, @]}", 10), "aliases that expand"),
    "repeated string": (f"[&a {'x' * 2_000}{', *a' * 100}]", "aliases that expand"),
    "cycle": ("&a [*a, *a]", "alias contain itself"),
    "nesting by aliases": (build_alias_chain("[@]", 60), "50 levels"),
    "nested lists": ("[" * 60 + "]" * 60, "50 levels"),
    "past the recursion limit": ("{key: " * 2_000 + "1" + "}" * 2_000, "50 levels"),
}


@pytest.mark.parametrize(("text", "message"), OVERSIZED_YAML.values(), ids=OVERSIZED_YAML)
def test_oversized_yaml_is_refused_in_a_file_and_on_the_command_line(text, message):
    Path("large.yaml").write_text(f"hidden: {text}")
    with pytest.raises(paceline.InputError, match=f"large.yaml .*{message}"):
        read_file(Path("large.yaml"))
    with pytest.raises(paceline.InputError, match=f"The value of hidden .*{message}"):
        read_assignments([f"hidden={text}"])


def test_every_command_that_reads_yaml_applies_the_limits():
    config = Path(shutil.copytree(STORED_RUN, "run"), "config.yaml")
    config.write_text(f"hidden: {OVERSIZED_YAML['list aliases'][0]}")
    for call in (
        lambda: paceline.train(config=config),
        lambda: paceline.resume("run"),
        lambda: paceline.evaluate("run"),
        lambda: paceline.report("run", references=config),
    ):
        with pytest.raises(paceline.InputError, match="aliases that expand"):
            call()


def test_ordinary_aliases_and_long_values_are_read():
    Path("config.yaml").write_text(f"a: &base {{lr: 1}}\nb: {{<<: *base, clip: 2}}\nc: {'x' * 110_000}")
    assert read_file(Path("config.yaml")) == {"a": {"lr": 1}, "b": {"lr": 1, "clip": 2}, "c": "x" * 110_000}


@pytest.mark.parametrize("text", ["lr: !!bool maybe", "lr: {[[1]]: 2}", "%YAML 1.9\n---\nlr: 1", f"lr: {'9' * 5_000}"])
def test_yaml_that_cannot_be_constructed_is_refused(text):
    Path("config.yaml").write_text(text)
    with pytest.raises(paceline.InputError, match="not valid YAML"):
        read_file(Path("config.yaml"))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("ppo steps=1e30", "steps=1e+30 (argument) cannot be used: it should be less than 9.2e+18."),
        ("ppo steps=-1e30", "should not be negative"),
        ("ppo steps=.inf", "finite"),
        (f"ppo eval_every=0x{'f' * 4_000}", "eval_every=3.019e+4816 (argument) cannot be used: it should be less"),
        ("ppo seeds=1e30", "should be less than"),
        ("ppo seeds=[1e30]", "each entry should be less than"),
        ("ppo env_workers=1e30", "should be less than"),
        ("ppo envs=1e9", "Lower envs or rollout_length"),
        ("ppo rollout_length=1e18", "Lower envs or rollout_length"),
        ("ppo epochs=1e9", "Lower steps or epochs"),
        ("dqn hidden=[1e18]", "no width above 1,000,000"),
        ("ppo memory=gru memory.width=1e18", "less than or equal to 1000000"),
        ("ppo memory=gtrxl memory.layers=1e9", "less than or equal to 10000"),
        ("ppo memory=agalite memory.frequencies=1e9", "less than or equal to 10000"),
        ("rlpd critics=1e9", "less than or equal to 10000"),
        ("iq-learn critics=1e9", "less than or equal to 10000"),
        ("fql flow_steps=1e9", "less than or equal to 10000"),
        ("ifql candidates=1e9", "less than or equal to 1000000"),
        ("iql offline_updates=1e18", "offline_updates=1000000000000000000 is past the limit"),
    ],
    ids=lambda value: value[:40],
)
def test_count_that_is_out_of_range_is_refused(command, message):
    algorithm, *assignments = command.split()
    if algorithm == "iql":
        assignments.append(f"data={STORED_RUN.parent / 'data/discrete.npz'}")
    with pytest.raises(paceline.InputError) as refusal:
        paceline.show(algorithm, f"{STORED_RUN.parent / 'envs.py'}:Host", **read_assignments(assignments))
    assert message in str(refusal.value)


def write_summary(directory, change):
    """Copy the stored run to `directory`, and apply the function `change` to its summary."""
    path = Path(shutil.copytree(STORED_RUN, directory), "summary.json")
    summary = json.loads(path.read_text())
    change(summary)
    path.write_text(json.dumps(summary))


DAMAGED_SUMMARIES = {
    "the key sources is missing": lambda summary: summary.pop("sources"),
    "the key seeds.0.return is missing": lambda summary: summary["seeds"][0].pop("return"),
    "the key settings.env is missing": lambda summary: summary["settings"].pop("env"),
    "sources.env is invalid": lambda summary: summary.update(sources={"env": 5}),
    "status is invalid": lambda summary: summary.update(status="done"),
    "seeds is invalid": lambda summary: summary.update(seeds=[]),
    "seeds.0.return is invalid": lambda summary: summary["seeds"][0].update({"return": "500"}),
    "settings is invalid": lambda summary: summary.update(settings=None),
    "settings.dict.hidden is invalid": lambda summary: summary["settings"].update(
        hidden=json.loads("[" * 400 + "]" * 400)
    ),
    "timeline.0 is invalid": lambda summary: summary.update(timeline=[[0]]),
    "only some of its seeds": lambda summary: summary["seeds"].insert(0, summary["seeds"][0] | {"score": 1}),
}


@pytest.mark.parametrize("message", DAMAGED_SUMMARIES)
def test_damaged_summary_is_refused_and_left_out_of_a_report(message):
    write_summary("study/damaged", DAMAGED_SUMMARIES[message])
    for command in (paceline.resume, paceline.evaluate, paceline.load):
        with pytest.raises(paceline.InputError, match=f"summary.json cannot be used: {message}"):
            command("study/damaged")
    shutil.copytree(STORED_RUN, "study/intact")
    report = paceline.report("study")
    assert report["runs"] == 1 and message in report["remarks"][0]


@pytest.mark.parametrize("key", ["files", "budgets", "id", "score", "algorithm", "train_seconds"])
def test_report_does_without_keys_that_only_other_commands_read(key):
    write_summary("run", lambda summary: summary.pop(key))
    with pytest.raises(paceline.InputError, match=f"the key {key} is missing"):
        paceline.resume("run")
    assert paceline.report("run")["runs"] == 1


def test_report_accepts_a_list_as_a_learning_rate():
    write_summary("run", lambda summary: summary["settings"].update(layer_lr=[0.1, 0.2]))
    assert paceline.report("run")["runs"] == 1


@pytest.mark.parametrize("text", ["[" * 100_000, '{"format": "1"}', f'{{"format": {"9" * 5_000}}}'], ids=len)
def test_unparsable_summary_is_refused(text):
    Path("summary.json").write_text(text)
    with pytest.raises(paceline.InputError, match="no readable summary"):
        paceline.Run.open(Path())
