"""The report's statistics, its grouping, and each form that it is written in."""

import csv
import html.parser
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.stats

import paceline
from paceline.analysis import statistics


def write_run(folder, algorithm, env, returns, status="finished", first_seed=0, **settings):
    """A seed whose return is None failed. Each curve rises from 0 to the return, over 100 steps and 4 seconds."""
    (path := Path(folder)).mkdir(parents=True)
    seeds = [
        {
            "seed": seed,
            "status": "failed" if value is None else status,
            "return": value,
            "env_steps": 100,
            "updates": 10,
        }
        for seed, value in enumerate(returns, first_seed)
    ]
    summary = {
        "format": 1,
        "status": status,
        "seeds": seeds,
        "evaluated_at": 100,
        "sources": {},
        "chosen": [*settings.keys() - {"steps", "hidden"}],
    }
    summary |= {"settings": {"algorithm": algorithm, "env": env, **settings}, "timeline": [[0, 0], [50, 1], [100, 4]]}
    (path / "summary.json").write_text(json.dumps(summary))
    rows = [
        (each["seed"], step, step // 10, "eval/return", each["return"] * step / 100)
        for each in seeds
        if each["return"] is not None
        for step in (0, 50, 100)
    ]
    with (path / "metrics.csv").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([("seed", "env_steps", "updates", "metric", "value"), *rows])
    return path


def test_statistics_worked_by_hand():
    strata = [np.array([0, 0.2, 0.4, 2]), np.array([0.6, 1.0])]
    # The weights are ⅛ and ¼, so the middle half is 0.4 once, 0.6 twice and 1 once.
    assert statistics.interquartile_mean(strata) == pytest.approx(0.65)
    assert statistics.median([*strata, np.array([5.0])]) == pytest.approx(0.8)
    assert statistics.optimality_gap(strata) == pytest.approx((0.6 + 0.2) / 2)
    assert statistics.profile(strata, np.array([0, 0.5, 1])).tolist() == [7 / 8, 5 / 8, 1 / 8]
    assert statistics.improvement([*strata, np.array([0.2]), np.array([0.0])]) == pytest.approx((2.5 / 4 + 1) / 2)


def test_one_env_has_an_interval_only_with_enough_seeds_and_then_an_honest_one():
    random, iqm = np.random.default_rng(0), statistics.interquartile_mean
    assert statistics.estimates([random.normal(size=4)], iqm)[0]["interval"] is None
    intervals = (statistics.estimates([random.normal(size=5)], iqm)[0]["interval"] for _ in range(300))
    assert np.mean([low <= 0 <= high for low, high in intervals]) >= 0.9


def test_statistics_agree_with_scipy():
    x, y = np.random.default_rng(0).integers(6, size=(2, 3, 8)).astype(float)
    assert statistics.interquartile_mean([*x]) == pytest.approx(scipy.stats.trim_mean(x.ravel(), 0.25))
    assert statistics.improvement([*x, *y]) == pytest.approx(
        scipy.stats.mannwhitneyu(x, y, axis=1).statistic.mean() / 64
    )


@pytest.mark.parametrize(("seeds", "envs"), [(3, 8), (5, 8), (10, 8), (6, 2)])
@pytest.mark.parametrize(
    "statistic", [statistics.interquartile_mean, statistics.optimality_gap, statistics.improvement]
)
def test_intervals_hold_the_truth_about_as_often_as_they_say(statistic, seeds, envs, monkeypatch):
    monkeypatch.setattr(statistics, "RESAMPLES", 400)
    random = np.random.default_rng(0)

    def scores(count):
        return [random.normal(mean, 0.2, count) for mean in (0.3, 0.5, 0.6, 0.8, 0.4, 0.45, 0.7, 0.6)[:envs]]

    truth = np.mean([statistic(scores(1_000)) for _ in range(10)])
    intervals = (statistics.estimates(scores(seeds), statistic)[0]["interval"] for _ in range(300))
    held = [each is not None and each[0] <= truth <= each[1] for each in intervals]
    assert 0.9 <= np.mean(held) <= 0.99


@pytest.fixture
def study():
    """The envs' presets differ in `steps`, and `hidden` only follows the memory."""
    for env, scale, steps in (("A", 1, 100), ("B", 10, 200)):
        for lr, returns in ((0.1, [0, 1, 2, 3, 4]), (0.01, [4, 5, 6, 7, 8])):
            write_run(
                f"study/{env}/sac{lr}", "sac", env, [scale * x for x in returns], steps=steps, actor_lr=lr, critic_lr=lr
            )
        write_run(f"study/{env}/none", "ppo", env, [4 * scale] * 3, hidden=[64, 64], memory="none", seeds=3)
        write_run(
            f"study/{env}/more", "ppo", env, [4 * scale] * 2, first_seed=3, hidden=[64, 64], memory="none", seeds=2
        )
        write_run(f"study/{env}/gru", "ppo", env, [8 * scale, None], hidden=[128], memory="gru")
    return "study"


def test_runs_are_grouped_by_what_differs_and_failures_count(study):
    report = paceline.report(study, "study/A", x="seconds")
    on_a = {row["method"]: row for row in report["scores"] if row["env"] == "A"}
    assert {name: (row["mean"], row["seeds"], row["failed"]) for name, row in on_a.items()} == {
        "ppo memory=gru": (8, 2, [1]),
        "sac lr=0.01": (6, 5, []),
        "ppo memory=none": (4, 5, []),
        "sac lr=0.1": (2, 5, []),
    }
    assert on_a["sac lr=0.1"]["interval"] == pytest.approx([2 - 1.963, 2 + 1.963], abs=1e-3)
    assert report["normalization"]["ranges"] == {"A": [0, 8], "B": [0, 80]}
    iqm = {row["method"]: row["iqm"]["value"] for row in report["aggregates"]}
    assert iqm == pytest.approx(
        {"sac lr=0.01": 0.75, "ppo memory=gru": 0.5, "ppo memory=none": 0.5, "sac lr=0.1": 0.25}
    )
    (by_lr,) = (each["points"] for each in report["sensitivity"] if each["key"] == "lr")
    assert [(point["setting"], round(point["value"], 6)) for point in by_lr] == [("0.01", 0.75), ("0.1", 0.25)]
    line = report["curves"][0]["lines"][1]
    assert (line["x"], line["value"]) == ([0, 1, 4], [0, 3, 6])
    assert [remark[:12] for remark in report["remarks"]] == ["Seeds failed", "Fewer than 5", "Seconds are "]
    assert paceline.report(study, references={"A": [0, 16], "B": [0, 160]})["aggregates"][0]["iqm"][
        "value"
    ] == pytest.approx(0.375)


def test_unfinished_copied_and_foreign_folders_are_remarked_on():
    with (write_run("a/run", "ppo", "A", [1, 2], status="running") / "metrics.csv").open("a") as file:
        file.write("0,150,15,eval/ret")
    write_run("a/copy", "ppo", "A", [1, 2], status="running")
    write_run("a/dead", "dqn", "A", [None])
    write_run("a/elsewhere", "dqn", "B", [None])
    Path("a/planned.txt").write_text("run\nnever\n")
    Path("a/other").mkdir()
    Path("a/other/summary.json").write_text("[]")
    report = paceline.report("a", out=["a.html", "a.csv"])
    assert report["metrics"] == ["eval/return"] and report["seeds"] == 4
    assert [remark[:8] for remark in report["remarks"]] == [
        "Left out",
        "Planned,",
        "Seeds fa",
        "Not fini",
        "Fewer th",
        "A seed t",
        "Left out",
    ]
    assert Path("a.html").read_text("utf-8").count("FAILED") == 2
    json.dumps(report, allow_nan=False)


def test_nothing_that_was_chosen_is_hidden_and_one_rate_can_be_swept():
    for i, rate in enumerate((1e-4, 3e-4, 1e-3)):
        write_run(f"a/{i}", "td3", "A", [i, 5], actor_lr=rate, critic_lr=3e-4)
        write_run(f"a/search{i}", "ppo", "A", [i, 5], lr=rate, clip=i)
    write_run("a/flat", "ppo", "B", [-200, -200], lr=1e-4, clip=0)
    report = paceline.report("a")
    assert {"td3 actor_lr=0.0003", "ppo lr=0.001 clip=2"} <= {row["method"] for row in report["scores"]}
    assert [each["key"] for each in report["sensitivity"]] == ["actor_lr"] and "lr of ppo; clip" in report["remarks"][
        -1
    ]
    assert list(report["normalization"]["ranges"]) == ["A"], "an env on which nothing was learnt is not solved"


def test_swept_env_option_gives_envs_in_the_order_of_its_values_and_says_so():
    for length in (100, 5, 20):
        write_run(f"a/{length}", "ppo", "A", [0, length], **{"env.length": length})
    report = paceline.report("a")
    assert [(row["method"], row["env"]) for row in report["scores"]] == [
        ("ppo", f"A env.length={length}") for length in (5, 20, 100)
    ]
    assert report["remarks"][0].startswith("A counts as another env for each env.length")


HOSTILE = "=<script>a|b</script>_$\\x{}%&"


def test_names_stay_text_in_every_form():
    for name in (HOSTILE, "plain"):
        write_run(f"a/{len(name)}", name, HOSTILE, [-1, -2])
    files = paceline.report("a", out=[f"r.{form}" for form in ("html", "md", "tex", "csv", "svg", "pdf", "png")])[
        "files"
    ]
    assert {Path(file).parent for file in files} == {Path()} and len(files) == 3 + 4 + 3 * 6

    tags, texts, parser = [], [], html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    parser.feed(Path("r.html").read_text("utf-8"))
    assert HOSTILE in texts and "script" not in dict(tags)
    assert all(value.startswith(("#", "data:")) for _, pairs in tags for key, value in pairs if key in ("src", "href"))
    assert r"=\<script\>a\|b\</script\>\_\$\\x{}%\&" in Path("r.md").read_text("utf-8")
    assert r"\_\$\textbackslash{}x\{\}\%\&" in Path("r.tex").read_text("utf-8")
    assert list(csv.reader(Path("r.csv").read_text("utf-8").splitlines()))[1][:3] == [
        f"'{HOSTILE}",
        f"'{HOSTILE}",
        "-1.5",
    ]
    with pytest.raises(paceline.InputError, match="overwrite=true"):
        paceline.report("a", out="r.svg")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"metric": "eval/retrun"}, "Did you mean eval/return"),
        ({"out": "a.docx"}, r"should end in \.html"),
        ({"references": {"A": [0, 1]}}, "two different scores for B"),
        ({"x": "time"}, "'env_steps', 'updates' or 'seconds'"),
    ],
)
def test_refusals(study, settings, message):
    with pytest.raises(paceline.InputError, match=message):
        paceline.report(study, **settings)


def test_command_reports_a_real_sweep_without_jax():
    sizes = {"steps": 200, "hidden": [4], "eval_episodes": 1, "eval_every": 100, "seeds": 2, "progress": False}
    sweep = paceline.train("a2c", "gym:CartPole-v1", sweep={"lr": [0.1, 0.01]}, out="study", **sizes)
    code = "import sys; sys.modules['jax'] = None; from paceline.cli import main; main()"
    words = ["report", *(str(run.path) for run in sweep), "metric=loss/value,eval/return", "out=a.html,a.md"]
    report = json.loads(subprocess.check_output([sys.executable, "-c", code, *words, "--json"]))
    assert {row["method"]: row["mean"] for row in report["scores"]} == {
        f"a2c {run.path.name}": run.score for run in sweep
    }
    assert [each["metric"] for each in report["curves"]] == ["loss/value", "eval/return"] and report["files"] == [
        "a.html",
        "a.md",
    ]
    assert "a2c lr=0.01" in subprocess.check_output([sys.executable, "-c", code, "report", "study"], text=True)
