"""Layers, spellings, and everything that is refused before compiling."""

import sys
from pathlib import Path

import jax
import pytest
from cases import Case

import paceline
from paceline.algorithms import ALGORITHMS
from paceline.algorithms.lookup import find_algorithm
from paceline.settings.text import read_assignments


def values(*arguments, **settings):
    return {key: row["value"] for key, row in paceline.show(*arguments, **settings)["settings"].items()}


def test_later_layers_win():
    Path("mine.yaml").write_text("batch_size: 32\nwarmup_steps: 7\n")
    shown = paceline.show("sac", "Pendulum-v1", config="mine.yaml", warmup_steps=9)["settings"]
    assert {
        key: (shown[key]["value"], shown[key]["origin"]) for key in shown if key in EXPECTED_LAYERS
    } == EXPECTED_LAYERS


EXPECTED_LAYERS = {
    "discount": (0.99, "default"),
    "actor_lr": (1e-3, "classic preset"),
    "steps": (20_000, "Pendulum-v1 preset"),
    "batch_size": (32, "mine.yaml"),
    "warmup_steps": (9, "argument"),
}


def test_lr_sets_every_rate_but_one_named_with_it_or_later():
    Path("mine.yaml").write_text("critic_lr: 0.5\n")
    shown = values("sac", config="mine.yaml", actor_lr=0.2, lr=0.1)
    assert [shown[f"{name}_lr"] for name in ("actor", "critic", "temperature")] == [0.2, 0.1, 0.1]


@pytest.mark.parametrize(
    ("algorithm", "env", "expected"),
    [
        ("ppo", "Breakout-MinAtar", {"envs": 64, "steps": 10_000_000}),
        ("dqn", "Breakout-MinAtar", {"rmsprop_decay": 0.95, "loss": "huber"}),
        ("ppo", "gym:HalfCheetah-v5", {"rollout_length": 2048, "normalize_obs": True}),
        ("sac", "gym:Pendulum-v1", {"steps": 20_000}),
    ],
)
def test_presets_follow_the_env(algorithm, env, expected):
    assert values(algorithm, env).items() >= expected.items()


def test_command_line_yaml_and_python_share_one_spelling():
    Path("mine.yaml").write_text("steps: 1_000_000\nlr: 3e-4\nhidden: [32, 16]\nenv: {name: CartPole-v1, gravity: 5}\n")
    typed = read_assignments(["steps=1e6", "lr=3e-4", "hidden=[32,16]", "env.gravity=5"])
    expected = values("ppo", {"name": "CartPole-v1", "gravity": 5}, steps=1_000_000, lr=0.0003, hidden=(32, 16))
    assert values("ppo", "CartPole-v1", **typed | read_assignments(["steps=1_000_000"])) == expected
    assert values("ppo", "CartPole-v1", **typed) == values("ppo", config="mine.yaml") == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_config_as_windows_saves_it(encoding):
    Path("mine.yaml").write_bytes("# réglages\r\nalgorithm: ppo\r\nlr: 1e-3 \r\n\r\n".encode(encoding))
    assert values(config="mine.yaml") == values("ppo", lr=1e-3)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_setting_is_explained_and_the_listing_is_true(name):
    assert all(row["meaning"] for row in paceline.show(name)["settings"].values())
    spaces = find_algorithm(name).value.action_spaces
    assert ALGORITHMS[name].actions == tuple(space.kind for space in spaces)


REFUSALS = [
    ("pop CartPole-v1", "no algorithm pop. Did you mean ppo?"),
    ("ppo cartpole-v1", "Did you mean CartPole-v1?"),
    ("ppo gymnax:HalfCheetah-v5", "Did you mean gym:HalfCheetah-v5?"),
    ("ppo gmy:CartPole-v1", "Did you mean gym?"),
    ("ppo missing.py:Env", "no file missing.py"),
    ("a2c CartPole-v1 optimizer=adam rmsprop_decay=0.9", "does nothing with optimizer=adam"),
    ("ppo CartPole-v1 rollout_lenght=5", "Did you mean rollout_length?"),
    ("ppo CartPole-v1 gamma=0.9", "Did you mean discount?"),
    ("ppo CartPole-v1 buffer_size=5", "belongs to dqn, al-dqn, clipped-al-dqn, soft-q, sac and td3"),
    ("ppo CartPole-v1 env.gravty=5", "Did you mean env.gravity?"),
    ("ppo CartPole-v1 env.gravity=strong", "like its default, 9.8"),
    ("ppo gym:CartPole-v1 env.render_mod=human", "Did you mean env.render_mode?"),
    ("ppo CartPole-v1 lr=fast", "lr=fast (argument) cannot be used"),
    ("sac Pendulum-v1 lr=-1", "lr=-1 (argument) cannot be used: it should be greater than 0"),
    ("ppo CartPole-v1 lr=.nan", "finite"),
    ("ppo CartPole-v1 discount=1.5", "less than or equal to 1"),
    ("ppo CartPole-v1 steps=1.5", "integer"),
    ("ppo CartPole-v1 envs=true", "should be a number"),
    ("ppo CartPole-v1 hidden=64", "a list, such as [64,64]"),
    ("ppo CartPole-v1 hidden=64", "such as [64,64]"),
    ("ppo CartPole-v1 seeds=[1,1]", "none twice"),
    ("ppo CartPole-v1 seeds=[1,2] seed=3", "seed does nothing"),
    ("ppo CartPole-v1 device=cpu:99", "no device cpu:99"),
    ("ppo CartPole-v1 gpu_memory_fraction=2", "less than or equal to 1"),
    ("ppo CartPole-v1 device=cpu gpu_memory_fraction=0.5", "does nothing with device=cpu"),
    ("ppo CartPole-v1 log_every=5e7", "less than or equal to 10000000"),
    ("ppo gym:CartPole-v1 env.sutton_barto_reward=maybe", "like its default, False"),
    ("mine.yaml CartPole-v1", "--config mine.yaml"),
    ("ppo CartPole-v1 gravity=5", "env.gravity"),
    ("ppo CartPole-v1 steps=1M", "1e6"),
    ("ppo CartPole-v1 max_grad_norm=None", "null"),
    ("ppo CartPole-v1 minibatches=7", "Try minibatches=8"),
    ("dqn CartPole-v1 batch_size=512 buffer_size=100", "Raise buffer_size"),
    ("dqn CartPole-v1 steps=100", "ends before the first update"),
    ("dqn CartPole-v1 steps=1e15", "limit"),
    ("dqn CartPole-v1 encoder=minatar", "Use encoder=auto"),
    ("dqn Breakout-MinAtar buffer_size=1e9 seeds=100", "buffer_size"),
    ("dqn Pendulum-v1", "dqn needs discrete actions"),
    ("sac CartPole-v1", "sac needs continuous actions; gymnax:CartPole-v1 has 2 discrete ones. Try ppo, a2c, pqn, dqn"),
    ("sac Pendulum-v1 learn_temperature=false target_entropy=-2", "does nothing with learn_temperature=false"),
]


@pytest.mark.parametrize(("words", "message"), REFUSALS, ids=[words for words, _ in REFUSALS])
def test_bad_input_is_refused_before_compiling_or_writing(words, message, monkeypatch):
    monkeypatch.setattr(jax.stages.Lowered, "compile", lambda *_: pytest.fail("compiled"))
    algorithm, env, *assignments = words.split()
    for command in (paceline.train, paceline.show):
        with pytest.raises(paceline.InputError) as refusal:
            command(algorithm, env, **read_assignments(assignments))
        assert message in str(refusal.value)
    assert not list(Path().iterdir())


def test_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "mujoco", None)
    with pytest.raises(paceline.InputError, match=r"pip install 'gymnasium\[mujoco\]'"):
        paceline.train("ppo", "gym:Hopper-v5")


@pytest.mark.parametrize(
    ("text", "message"),
    [("lr: [1\n", "line 2"), ("lr=1\n", "key: value"), ("lr: 1\nlr: 2\n", "duplicate key"), ("lrr: 1", "mean lr")],
)
def test_faulty_config_is_refused(text, message):
    Path("mine.yaml").write_text(text)
    with pytest.raises(paceline.InputError, match=message):
        paceline.show("ppo", config="mine.yaml")


def test_seeds_are_counted_from_seed_or_listed():
    case = Case("ppo", "host", "discrete")
    assert case.trainer(seed=5, seeds=3).settings.seed_list == (5, 6, 7)
    assert case.trainer(seeds=[7, 3]).settings.seed_list == (7, 3)
    assert len({values("ppo", seed="random")["seed"] for _ in range(3)}) == 3


def test_fast_preset_goes_from_the_family_to_the_task():
    assert [values("ppo", env, preset="fast")["steps"] for env in ("Acrobot-v1", "gym:CartPole-v1")] == [
        100_000,
        40_000,
    ]
    assert values("al-dqn", "Acrobot-v1", preset="fast")["n_step"] == 5


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [(None, {}, "without an env"), ("TMaze", {}, "for TMaze"), ("CartPole-v1", {"memory": "gru"}, "for a memory")],
)
def test_fast_preset_is_refused_where_it_was_not_tuned(env, settings, message):
    with pytest.raises(paceline.InputError, match=message):
        paceline.show("ppo", env, preset="fast", **settings)
