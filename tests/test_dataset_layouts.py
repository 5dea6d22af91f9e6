"""Every usual layout of a dataset gives the same transitions, or an error that names the key."""

import dataclasses
import tracemalloc
from pathlib import Path

import gymnasium
import h5py
import numpy as np
import pytest

import paceline
from paceline import cli
from paceline.datasets import d4rl
from paceline.datasets.recording import by_part
from paceline.datasets.sources import Source
from paceline.envs import from_minari
from paceline.envs.actions import Continuous
from paceline.envs.interface import Env
from paceline.envs.observations import Observations, Part
from paceline.envs.spaces import Spaces
from paceline.launch import request
from paceline.runs import preparation
from paceline.settings.text import read_assignments

TIME_LIMIT = 5
ENV = Env(
    name="line",
    spaces=Spaces(Observations((Part((3,)),)), Continuous((-2.0,), (2.0,), (1,))),
    time_limit=TIME_LIMIT,
)


def make_arrays(lengths=(3, 5, 4, 5, 2, 5), seed=0):
    """Return episodes in D4RL's layout. Those shorter than TIME_LIMIT terminate."""
    generator, row_count = np.random.default_rng(seed), sum(lengths)
    trajectories = [generator.normal(size=(length + 1, 3)).astype(np.float32) for length in lengths]
    last = np.isin(np.arange(row_count), np.cumsum(lengths) - 1)
    timeouts = last & (np.repeat(lengths, lengths) == TIME_LIMIT)
    return {
        "observations": np.concatenate([trajectory[:-1] for trajectory in trajectories]),
        "next_observations": np.concatenate([trajectory[1:] for trajectory in trajectories]),
        "actions": generator.uniform(-2, 2, (row_count, 1)).astype(np.float32),
        "rewards": generator.normal(size=row_count).astype(np.float32),
        "terminals": last & ~timeouts,
        "timeouts": timeouts,
    }


ARRAYS = make_arrays()
TERMINALS, TIMEOUTS = ARRAYS["terminals"], ARRAYS["timeouts"]
DONES = TERMINALS | TIMEOUTS
PERMUTATION = np.random.default_rng(1).permutation(len(DONES))
SHUFFLED = {key: array[PERMUTATION] for key, array in ARRAYS.items()}


def omit_keys(arrays, *keys):
    return {key: array for key, array in arrays.items() if key not in keys}


def rename_key(arrays, old_key, new_key):
    return omit_keys(arrays, old_key) | {new_key: arrays[old_key]}


def read_recording(data, env=ENV, **data_keys):
    return Source.of(data, data_keys).read(env)[0]


def read_digest(data, env=ENV, **data_keys):
    return read_recording(data, env, **data_keys).digest()


def list_transitions(recording):
    observations = recording.observations[""]
    return sorted(
        (*observations[row], *observations[row + 1], recording.rewards[row], recording.terminated[row])
        for row in np.flatnonzero(recording.usable)
    )


def save_arrays(arrays, suffix):
    if suffix == ".npz":
        np.savez("data.npz", **by_part(arrays))
    else:
        with h5py.File("data.h5", "w") as file:
            file.update(by_part(arrays))
    return f"data{suffix}"


@pytest.mark.parametrize(
    ("role", "spellings"),
    [
        ("observations", "observation obs OBS Observations state states"),
        ("next_observations", "next_observation nextObs next/observation obs_next new_obs next_state obs_tp1"),
        ("actions", "action Actions acts"),
        ("rewards", "reward REWARDS rews"),
        ("terminals", "terminateds Terminals is_terminated termination flags/terminated"),
        ("timeouts", "truncateds Truncated time_outs TimeLimit.truncated infos/TimeLimit.truncated"),
    ],
)
def test_usual_spellings_are_read(role, spellings):
    for arrays in (ARRAYS, SHUFFLED):
        for spelling in spellings.split():
            recording = read_recording(rename_key(arrays, role, spelling))
            assert (recording.digest(), recording.unread_keys) == (read_digest(arrays), ()), spelling


@pytest.mark.parametrize(
    "flags",
    [
        {"not_done": ~TERMINALS},
        {"not_dones": ~DONES},
        {"NotDone": ~DONES, "timeouts": TIMEOUTS},
        {"mask": ~TERMINALS, "timeouts": TIMEOUTS},
        {"masks": ~DONES},
        {"masks": ~TERMINALS, "terminals": TERMINALS},
        {"masks": ~TERMINALS, "dones_float": DONES},
        {"masks": ~DONES, "terminals": TERMINALS, "timeouts": TIMEOUTS},
        {"discount": 0.99 * ~TERMINALS, "done": DONES},
        {"terminals": DONES, "timeouts": TIMEOUTS},
        {"terminals": DONES, "timeouts": DONES},
        {"terminals": DONES, "episode_terminals": DONES},
        {"terminals": TERMINALS, "terminated": TERMINALS * 1.0, "not_done": ~TERMINALS},
        {"terminals": TERMINALS, "valid": np.ones(len(DONES))},
        {"dones": DONES, "timeouts": np.zeros(len(DONES))},
        {"episode_start": np.roll(DONES, 1)},
        {"episode_id": np.cumsum(np.roll(DONES, 1)), "terminals": TERMINALS},
    ],
    ids=" ".join,
)
@pytest.mark.parametrize("omitted_keys", [(), ("next_observations",)])
def test_every_set_of_flags_gives_the_same_episodes(flags, omitted_keys):
    expected = omit_keys(ARRAYS, *omitted_keys)
    assert read_digest(omit_keys(expected, "terminals", "timeouts") | flags) == read_digest(expected)


@pytest.mark.parametrize("flags", [{"dones": DONES}, {"episode_starts": np.roll(DONES, 1)}], ids=" ".join)
def test_episode_end_without_terminal_is_no_termination(flags):
    assert read_digest(omit_keys(ARRAYS, "timeouts") | flags, None) == read_digest(ARRAYS)


def test_exploration_rate_named_eps_is_not_read_as_episode_ids():
    arrays = omit_keys(ARRAYS, "next_observations", "timeouts")
    assert read_digest(arrays | {"eps": np.linspace(1, 0.1, len(DONES))}) == read_digest(arrays)


def test_padding_mask_does_not_clear_terminals():
    arrays = omit_keys(ARRAYS, "timeouts")
    padded = arrays | {"mask": np.ones(len(DONES))}
    with pytest.raises(paceline.InputError, match=r"data_keys\.mask=ignore"):
        read_recording(padded)
    assert read_digest(padded, mask="ignore") == read_digest(arrays)


def test_terminals_at_every_timeout_are_time_limits():
    assert read_digest(ARRAYS | {"terminals": DONES}, None) == read_digest(ARRAYS)
    assert read_digest(SHUFFLED | {"terminals": DONES[PERMUTATION]}) == read_digest(SHUFFLED)
    assert read_recording(ARRAYS | {"terminals": DONES}, terminals="terminals").terminated.sum() == 6


def test_terminations_that_coincide_with_timeouts_are_kept():
    first_timeout = np.arange(len(DONES)) == TIMEOUTS.argmax()
    assert read_recording(ARRAYS | {"terminals": TERMINALS | first_timeout}).terminated.sum() == 4
    longer_env = dataclasses.replace(ENV, time_limit=50)
    assert read_recording(ARRAYS | {"terminals": DONES}, longer_env).terminated.sum() == 6


@pytest.mark.parametrize("suffix", [".h5", ".npz"])
def test_files_with_groups_are_read_and_list_unread_keys(suffix):
    steps = rename_key(SHUFFLED, "next_observations", "Next_Observation") | {"infos": {"height": ARRAYS["rewards"]}}
    shown = paceline.show(save_arrays({"steps": steps, "version": 2}, suffix))
    assert shown["hash"] == read_digest(SHUFFLED)
    assert shown["unread_keys"] == ["steps/infos/height", "version"]
    assert "in no order" in shown["remarks"][0] and "not read: steps/infos/height and version" in shown["remarks"][1]


def test_unrelated_keys_do_not_change_the_reading():
    expected, noise = omit_keys(ARRAYS, "next_observations"), make_arrays(seed=1)
    extras = {
        "state": noise["observations"],
        "next_state": noise["next_observations"],
        "end_effector": noise["rewards"],
    }
    extras |= {"success": TERMINALS[::-1], "is_finished": DONES, "discount": 0.99, "pos": noise["observations"]}
    extras |= {"infos": np.array([{}] * len(DONES)), "next_actions": noise["actions"]}
    recording = read_recording(save_arrays(expected | extras, ".npz"))
    assert recording.digest() == read_digest(expected) and set(recording.unread_keys) == set(extras)


@pytest.mark.parametrize(
    ("role", "key"),
    [
        ("next_observations", "obs2"),
        ("next_observations", "y"),
        ("next_observations", "infos/final_observation"),
        ("terminals", "game_over"),
        ("terminals", "crashed"),
        ("terminals", "infos/done"),
        ("timeouts", "hitTimeLimit"),
    ],
)
@pytest.mark.parametrize("suffix", [".h5", ".npz"])
def test_possible_successor_or_flag_is_refused_until_it_is_mapped(role, key, suffix):
    path = save_arrays(rename_key(SHUFFLED, role, key), suffix)
    with pytest.raises(paceline.InputError, match=f"has the key {key}, .*data_keys.{key}=ignore"):
        paceline.show(path)
    assert paceline.show(path, data_keys={key: role})["hash"] == read_digest(SHUFFLED)
    assert paceline.show(path, **{f"data_keys.{key}": "ignore"})["unread_keys"] == [key]


@pytest.mark.parametrize(
    ("extras", "data_keys", "message"),
    [
        ({"Terminated": DONES}, {}, "under two names, terminals and Terminated"),
        ({"obs": ARRAYS["next_observations"]}, {}, "under two names, observations and obs"),
        ({"not_done": ~TIMEOUTS}, {}, "not_done and terminals disagree"),
        ({"mask": np.ones(len(DONES))}, {}, "mask and terminals disagree"),
        ({"valid": ~DONES}, {}, "valid is 0 in rows"),
        ({}, {"terminalz": "dones"}, "not a key .* Did you mean terminals"),
        ({"s2": DONES}, {"next_obs": "s2"}, "key comes first: data_keys.s2=next_obs"),
        ({}, {"terminals": "finish"}, "role should be observations"),
        ({}, {"terminals": 3}, "needs a role"),
        ({}, "terminals", "should map keys to roles"),
    ],
)
def test_conflicts_and_invalid_mappings_are_refused(extras, data_keys, message):
    with pytest.raises(paceline.InputError, match=message):
        paceline.show(ARRAYS | extras, data_keys=data_keys)


def test_keys_can_be_mapped_to_parts_of_a_dict_observation():
    arrays = omit_keys(ARRAYS, "next_observations")
    expected = arrays | {"observations": {"Speed": arrays["observations"]}}
    assert read_digest(rename_key(arrays, "observations", "v"), None, v="observations/Speed") == read_digest(expected)


def make_replay_buffer(streams, capacity):
    """Return the arrays of a Stable-Baselines3 ReplayBuffer after it was given `streams`, one for each env."""
    buffer, step_count = {}, len(streams[0]["actions"])
    streams = [omit_keys(x, "terminals") | {"dones": x["terminals"] | x["timeouts"]} for x in streams]
    for key in streams[0]:
        buffer[key] = np.zeros((capacity, len(streams), *streams[0][key].shape[1:]), np.float32)
        for step in range(step_count):
            buffer[key][step % capacity] = [stream[key][step] for stream in streams]
    buffer["actions"] /= 2
    return buffer | {"pos": step_count % capacity, "full": step_count >= capacity}


STREAMS = [ARRAYS, make_arrays((5, 5, 2, 3, 5, 4), seed=1), make_arrays((4, 5, 5, 5, 2, 3), seed=2)]


def concatenate_streams(streams, first_row=0):
    return {key: np.concatenate([stream[key][first_row:] for stream in streams]) for key in ARRAYS}


@pytest.mark.parametrize("env_count", [1, 3])
@pytest.mark.parametrize("capacity", [17, 24, 25, 40])
def test_replay_buffer_gives_its_real_rows_in_the_envs_units(env_count, capacity):
    buffer = make_replay_buffer(STREAMS[:env_count], capacity)
    expected = read_recording(concatenate_streams(STREAMS[:env_count], max(len(DONES) - capacity, 0)))
    assert read_digest(buffer) == expected.digest()
    assert list_transitions(read_recording(omit_keys(buffer, "pos", "full"))) == list_transitions(expected)
    assert read_recording(buffer, actions="actions").actions.max() == expected.actions.max() / 2


@pytest.mark.parametrize("axes", [(0, 1), (1, 0)], ids=["time-major", "env-major"])
def test_flattened_replay_buffer_loses_its_padding(axes):
    buffer = omit_keys(make_replay_buffer(STREAMS, 30), "pos", "full")
    flattened = {key: np.concatenate(np.moveaxis(array, (0, 1), axes)) for key, array in buffer.items()}
    recording, expected = read_recording(flattened), read_recording(concatenate_streams(STREAMS))
    assert list_transitions(recording) == list_transitions(expected)
    assert "data_keys.actions=normalized_actions" in recording.warnings[0]
    assert read_recording(flattened, actions="normalized_actions").actions.max() == expected.actions.max()


def test_wrapped_buffer_without_successors_omits_the_overwritten_observation():
    buffer = omit_keys(make_replay_buffer(STREAMS, 17), "next_observations")
    expected = omit_keys(concatenate_streams(STREAMS, len(DONES) - 16), "next_observations")
    assert read_digest(buffer) == read_digest(expected)


def test_partial_first_episode_of_a_wrapped_buffer_is_truncated_like_the_others():
    buffer = omit_keys(make_replay_buffer([make_arrays((5, 5, 5, 5))], 17), "timeouts")
    assert not read_recording(buffer).terminated.any()


def test_channel_first_images_of_a_buffer_are_transposed():
    images = np.random.default_rng(0).integers(0, 255, (len(DONES), 4, 6, 3), np.uint8)
    env = dataclasses.replace(ENV, spaces=ENV.spaces._replace(obs=Observations((Part((4, 6, 3), "uint8"),))))
    stream = omit_keys(ARRAYS, "next_observations") | {"observations": np.moveaxis(images, -1, 1)}
    np.testing.assert_array_equal(read_recording(make_replay_buffer([stream], 30), env).observations[""], images)


def test_padding_is_found_before_an_inverted_flag_is_inverted():
    arrays = omit_keys(ARRAYS, "terminals", "timeouts") | {"not_done": ~TERMINALS}
    padded = {key: np.concatenate([array, np.zeros_like(array)]) for key, array in arrays.items()}
    assert read_digest(padded) == read_digest(ARRAYS)


def test_real_zero_rows_are_kept():
    arrays = {"observations": [0, 0, 1, 0], "actions": [0, 1, 1, 0], "terminals": [0, 0, 1, 0]}
    assert paceline.show(arrays)["steps"] == 4


def test_episode_axis_is_not_read_as_an_env_axis():
    arrays = {key: array.reshape(4, 5, *array.shape[1:]) for key, array in make_arrays((5, 5, 5, 5)).items()}
    for omitted_key in ("timeouts", "next_observations"):
        with pytest.raises(paceline.InputError, match="time on the second axis"):
            read_recording(omit_keys(arrays, omitted_key))


@pytest.mark.parametrize("omitted_keys", [("is_first",), ("is_last",), ("is_terminal",), ("discount",)])
def test_rlds_final_rows_hold_only_an_observation(omitted_keys):
    indices = np.flatnonzero(DONES) + 1
    is_last = np.insert(np.zeros_like(DONES), indices, True)
    steps = {
        "observation": np.insert(ARRAYS["observations"], indices, ARRAYS["next_observations"][DONES], 0),
        "action": np.insert(ARRAYS["actions"], indices, np.nan, 0),
        "reward": np.insert(ARRAYS["rewards"], indices, 99),
        "discount": np.insert(1.0 - TERMINALS, indices, 0),
        "is_first": np.roll(is_last, 1),
        "is_last": is_last,
        "is_terminal": np.insert(np.zeros_like(DONES), indices, TERMINALS[DONES]),
    }
    assert read_digest({"steps": omit_keys(steps, *omitted_keys)}) == read_digest(ARRAYS)


def test_buffer_observations_are_copied_once():
    frames = np.random.default_rng(0).integers(0, 255, (2_001, 2, 4_096), np.uint8)
    buffer = {"obs": frames[:-1], "next_obs": frames[1:], "actions": np.ones((2_000, 2, 1), int)}
    tracemalloc.start()
    recording = read_recording(buffer | {"dones": np.zeros((2_000, 2)), "timeouts": np.zeros((2_000, 2))}, None)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(recording.starts) == 2 and peak_bytes < 1.3 * frames.nbytes


def test_minari_time_limits_unread_keys_and_score(monkeypatch, tmp_path):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    last = np.arange(TIME_LIMIT) == TIME_LIMIT - 1
    episode = minari.data_collector.EpisodeBuffer(
        observations=np.ones((6, 3), np.float32),
        actions=np.ones((5, 1), np.float32),
        rewards=np.ones(5),
        terminations=last,
        truncations=last,
        infos={"height": np.ones(6)},
    )
    env = gymnasium.make("Pendulum-v1", max_episode_steps=TIME_LIMIT)
    with pytest.warns(UserWarning):
        dataset = minari.create_dataset_from_buffers("a-v0", [episode] * 2, env)
    dataset.storage.update_metadata({"ref_min_score": 0.0, "ref_max_score": 5.0})
    shown = paceline.show("minari:a-v0")
    assert (shown["terminations"], shown["unread_keys"]) == (0, ["infos/height"])
    assert paceline.show("minari:a-v0", data_keys={"terminations": "terminals"})["terminations"] == 2
    with pytest.raises(paceline.InputError, match="Minari fixes the roles"):
        paceline.show("minari:a-v0", data_keys={"infos/height": "rewards"})
    assert from_minari.adapt("a-v0", {}).score({"return": 5}) == 100
    assert from_minari.adapt("a-v0", {"max_episode_steps": 9}).score is None


@pytest.mark.parametrize(
    ("task", "time_limit", "file", "expert_return"),
    [
        ("AdroitHandPen-v1", 200, "pen-expert-v1.hdf5", 8820.50846),
        ("AdroitHandPen-v1", 100, "pen-expert-v1.hdf5", 3076.833102),
        ("AdroitHandDoor-v1", 200, "door-human-v1.hdf5", 2880.569309),
        ("AdroitHandDoor-v1", 300, "door-human-v1.hdf5", None),
        ("Hopper-v5", 500, "hopper_medium-v2.hdf5", None),
        ("FrankaKitchen-v1", 500, "kitchen-mixed-v0.hdf5", 4),
    ],
)
def test_reference_returns_are_those_of_the_envs_time_limit(task, time_limit, file, expert_return):
    score = d4rl.with_score(dataclasses.replace(ENV, task=task, time_limit=time_limit), file).score
    assert score is None if expert_return is None else score({"return": expert_return}) == pytest.approx(100)


def test_data_keys_is_read_from_yaml_and_the_command_line(capsys):
    path = save_arrays(rename_key(SHUFFLED, "next_observations", "s2") | {"won": DONES, "name": DONES}, ".h5")
    Path("config.yaml").write_text(f"data: {path}\ndata_keys:\n  s2: next_observations\n  won: ignore\n")
    layers = request.read("bc", "none", "config.yaml", read_assignments(["data_keys.name=ignore"]))[1]
    experiment = preparation.experiment_of(layers)
    assert experiment.settings.data_keys == {"s2": "next_observations", "won": "ignore", "name": "ignore"}
    assert experiment.sources["data"] == read_digest(SHUFFLED)
    assert experiment.digest() != preparation.experiment_of(request.read("bc", "none", "config.yaml", {})[1]).digest()
    cli.show([path, "data_keys.s2=next_observations"])
    assert "are not read: name and won." in capsys.readouterr().out
    with pytest.raises(paceline.InputError, match="reads no dataset"):
        paceline.show("ppo", data_keys={"s2": "ignore"})


def test_resume_keeps_data_keys_and_refuses_another_reading(capsys):
    path = save_arrays(rename_key(ARRAYS, "next_observations", "s2") | {"won": DONES}, ".h5")
    settings = {"data": path, "hidden": [2], "batch_size": 2, "offline_updates": 4, "out": "run"}
    run = paceline.train("bc", "none", data_keys={"s2": "next_observations"}, **settings)
    assert "are not read: won." in capsys.readouterr().err
    assert paceline.resume(run, data=path).summary["status"] == "finished"
    assert paceline.resume(run, data_keys={"won": "ignore"}).summary["status"] == "finished"
    with pytest.raises(paceline.InputError, match="read differently"):
        paceline.resume(run, data_keys={"rewards": "ignore"})
    with pytest.raises(paceline.InputError, match=r"data_keys\.s2: next_observations there, ignore now"):
        paceline.train("bc", "none", data_keys={"s2": "ignore"}, **settings)
