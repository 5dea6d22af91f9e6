"""The examples run, and so does each page of the docs, from top to bottom in an empty folder.

Python blocks run as they stand. A block whose first line is `# NAME.py` or `# NAME.yaml` is also saved as that file.
Every `train` command goes through `--dry-run`, and is then trained on a cut budget if the page uses its `out`.
"""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from typer.testing import CliRunner

import paceline
from paceline import cli
from paceline.launch import on_slurm

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^ *```(.*)\n((?s:.*?))^ *```$", re.MULTILINE)

NOT_RUN = re.compile(r"pip install |python3 -m venv |\. \.venv/|python benchmarks/|pytest\b")
"""Installing, benchmarks and this suite."""
ONLY_SHOWN = {"ogbench:": "with the env", "minari:": "without the env"}
"""These need a download, so they go through `show` and no further. Minari's env is itself in the download."""
ONLY_PLANNED = {"launcher=ray", "launcher=slurm"}
"""These need a cluster, so they go through `--dry-run` and no further. test_clusters.py has real ones."""
FEWER_ENVS = {"craftax:Craftax-Symbolic-v1"}
"""Even a dry run is refused where the preset's rollout would not fit in memory."""

CUT = {"train": "steps=11000 seeds=2 eval_every=0", "resume": "steps=12000", "collect": "episodes=2"}
CUT_BY_OUT = {
    # The imitator has to learn, so the expert does too, in a shorter game.
    "expert": "steps=3e4 eval_every=2e3 env.max_steps_in_episode=100",
    "expert.h5": "min_return=100",
    "imitator": "offline_updates=3e3",
}


def text_of(page):
    return (ROOT / page).read_text("utf-8")


def blocks(page):
    return FENCED.findall(text_of(page))


def steps(page):
    """Each block's language and code, with a shell's split into its commands, less comments and variables."""
    for language, code in blocks(page):
        if language != "sh":
            yield language, code
            continue
        for line in code.replace("\\\n", " ").splitlines():
            parts = re.sub(r"(^|\s)#.*", "", line).split("&&")
            commands = (re.sub(r"^(export )?([A-Z_]+=\S+ *)+", "", part.strip()) for part in parts)
            yield from (("sh", command) for command in commands if command and not NOT_RUN.match(command))


def invoke(*words):
    result = CliRunner().invoke(cli.app, words, catch_exceptions=False)
    assert result.exit_code == 0, f"paceline {shlex.join(words)}\n{result.output}"


def run_command(command, later):
    program, verb, *words = shlex.split(command)
    assert program == "paceline", f"Nothing checks `{command}`. If nothing can, add it to NOT_RUN."
    out = next((word.removeprefix("out=") for word in words if word.startswith("out=")), None)
    if verb == "train":
        for name, how in ONLY_SHOWN.items():
            if any(word.removeprefix("data=").startswith(name) for word in words):
                return invoke("show", words[0], *words[1 if how == "with the env" else 2 :])
        invoke(verb, *words, *["envs=16"] * (words[1] in FEWER_ENVS and "envs=" not in command), "--dry-run")
        if out is None or ONLY_PLANNED & {*words} or not re.search(rf"(?<![\w.-]){re.escape(out)}(?![\w.-])", later):
            return None
    cut = CUT_BY_OUT.get(out, CUT.get(verb, "")).split()
    replaced = tuple(f"{word.partition('=')[0]}=" for word in cut)
    return invoke(verb, *(word for word in words if not word.startswith(replaced)), *cut)


@pytest.mark.parametrize(
    "page", [pytest.param(page, marks=[] if page == "README.md" else pytest.mark.slow) for page in PAGES]
)
def test_page_runs(page, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").resolve()))
    monkeypatch.setattr(on_slurm, "check", lambda: None)
    Path("examples").symlink_to(ROOT / "examples")
    remaining, names = list(steps(page)), {}
    while remaining:
        language, code = remaining.pop(0)
        if file := re.match(r"# (\w+\.(py|yaml))\n", code):
            Path(file[1]).write_text(code, "utf-8")
        if language == "sh":
            run_command(code, later="\n".join(code for _, code in remaining))
        elif language == "python":
            exec(compile(code, page, "exec"), names)
    assert {paceline.Run.open(file.parent).summary["status"] for file in Path().rglob("summary.json")} <= {"finished"}
    if page == "docs/imitation.md":
        assert paceline.Run.open(Path("imitator")).score > 80


@pytest.mark.parametrize("page", PAGES)
def test_no_block_escapes_being_run(page):
    """Output and other text that is not for running is fenced as `text`."""
    assert {language for language, _ in blocks(page)} <= {"sh", "python", "yaml", "text"}
    assert 2 * len(blocks(page)) == text_of(page).count("```")


def test_settings_page_is_up_to_date():
    written = runpy.run_path(str(ROOT / "docs/make_settings.py"))["page"]()
    assert text_of("docs/settings.md") == written, "docs/settings.md is stale. Run: python docs/make_settings.py"


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for link in re.findall(r'(?:\]\(|src=")(?!https:)([^)"]+)', FENCED.sub("", text_of(page))):
        file, _, anchor = link.partition("#")
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", FENCED.sub("", text_of(target)), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], link


def test_readme_links_to_every_page():
    assert [page for page in PAGES[1:] if f"]({page})" not in text_of("README.md")] == []


@pytest.mark.parametrize("env", ["host_env.py", "compiled_env.py"])
def test_example_algorithm_learns_example_env(env):
    env = {"name": f"{ROOT / 'examples' / env}:Warehouse", "shelves": 4}
    settings = {"steps": 6_000, "warmup_steps": 500, "lr": 0.003, "target_every": 10, "eval_every": 0}
    run = paceline.train(f"{ROOT / 'examples/munchausen.py'}:Munchausen", env, temperature=0.1, **settings)
    assert run.score > -3


def test_own_encoder_is_trained_saved_and_loaded():
    (source,) = (code for language, code in blocks("docs/extending.md") if language == "python")
    Path("my_encoder.py").write_text(source)
    env = f"{ROOT / 'examples/host_env.py'}:Warehouse"
    settings = {"encoder": "my_encoder.py:Pairwise", "steps": 1_000, "eval_every": 0, "hidden": []}
    slow, fast = (paceline.train("ppo", env, lr=lr, **settings) for lr in (1e-9, 1e-2))
    before, after = (safetensors.numpy.load_file(run.path / "seed-0/policy.safetensors") for run in (slow, fast))
    assert [name for name in after if "encoder" in name and np.abs(after[name] - before[name]).max() > 1e-3]
    with pytest.raises(paceline.InputError, match="as encoder="):
        paceline.load(fast)
    assert paceline.load(fast, encoder=settings["encoder"]).act({"robot": 0, "parcel": 3}, action_mask=[0, 1]) == 1
    Path("my_encoder.py").write_text(source + "# edited\n")
    with pytest.raises(paceline.InputError, match="edited"):
        paceline.train("ppo", env, lr=1e-2, out=fast.path, **settings)


def test_contract_tests_run_on_an_algorithm_that_is_named():
    claims = "tests/contracts/test_programs.py::test_the_loop_carries_no_more_arrays_for_a_deeper_network"
    command = ["pytest", claims, "--algorithm", "examples/munchausen.py:Munchausen", "-n0", "-v"]
    printed = subprocess.check_output([sys.executable, "-m", *command], cwd=ROOT, text=True)
    assert printed.count("PASSED") == printed.count("[Munchausen-") == 2
