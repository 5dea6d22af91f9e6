"""From a request to an experiment: an algorithm, an env, data and the run's settings, all resolved and checked."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from paceline import plugins
from paceline.algorithms.base import OnPolicy
from paceline.algorithms.from_data import FromData
from paceline.algorithms.lookup import find_algorithm, lineage, load_encoder
from paceline.algorithms.remembering import NO_MEMORY, ChosenMemory, find_memory, try_out
from paceline.datasets import d4rl
from paceline.datasets.sources import Source, is_named
from paceline.envs import sources
from paceline.envs.interface import CompiledEnv, Env
from paceline.errors import InputError
from paceline.networks.memory import CORES
from paceline.settings import refusals, spaces_preset
from paceline.settings.data import NO_ENV, absent_env, collect_data_keys
from paceline.settings.env_setup import configure_env, find_unused_settings, get_new_run_defaults
from paceline.settings.experiment import Configured, Experiment, Memo, make_memo_key, recalled
from paceline.settings.layers import (
    DEFAULT,
    Choice,
    Layer,
    env_options,
    merge,
    out_folder,
    preset_layers,
    refuse_unused,
    validate,
)
from paceline.settings.run import OF_DATA, RunSettings

_OF_PLAYING = ("eval_episodes", "eval_greedy", "eval_envs", "eval_max_length", "env_workers", "video")


def resolve(layers: list[Layer], needs_env: bool = True, memo: Memo | None = None) -> Configured:
    """An `Experiment`, if the user's `layers` name an env."""
    request = {key: choice.value for key, choice in merge(layers).items()}
    if str(request.get("algorithm")).endswith((".yaml", ".yml")):
        raise InputError(f"A file of settings needs its option: --config {request['algorithm']}")
    for key in ("algorithm", "env")[: 1 + needs_env]:
        if request.get(key) is None:
            raise InputError(
                f"No {key} is named. Give it as in `paceline train ppo CartPole-v1`, or as `{key}:` in YAML."
            )
    plugin = find_algorithm(request["algorithm"])
    refusals.check_names(plugin, request)
    # Once without the presets, as finding the env can take seconds.
    without_env = _configure(plugin, layers, None, None, is_final=request.get("env") is None)
    options = env_options(request)
    if request.get("env") is None:
        if options:
            raise InputError(f"env.{next(iter(options))} needs an env. Name one after the algorithm.")
        return without_env
    out = out_folder(request.get("out"))

    source, memo = _source(plugin, request), {} if memo is None else memo
    if source is not None and request["env"] == NO_ENV:
        recording = recalled(memo, "recordings", (source.key, None), lambda: source.read(None))[0]
        env = recalled(memo, "env", (source.key, make_memo_key(options)), lambda: absent_env(recording, options))
    else:
        key = (request["env"] if isinstance(request["env"], str) else id(request["env"]), make_memo_key(options))
        env = recalled(memo, "env", key, lambda: sources.resolve(request["env"], options))
    if source is not None:
        source.check_is_from(env)
        env = d4rl.with_score(env, source.name)
    refusals.check_actions(plugin, env)
    brought = [Layer("the env", {"data": source.name})] if source and not request.get("data") else []
    configured = _configure(plugin, [*brought, *layers], env, source)
    refusals.check_phases(configured, env)
    env.check_text_is_constant(configured.settings.hide)
    if isinstance(env, CompiledEnv) and configured.settings.env_workers not in ("auto", 0):
        raise InputError(
            f"env_workers does nothing for {env.name}, which runs inside the compiled program. Leave it out."
        )
    digests = {"algorithm": plugin.digest, "env": env.digest}
    if isinstance(encoder := configured.algorithm.encoder, plugins.Plugin):
        digests["encoder"] = encoder.digest
    if configured.memory is not None:
        digests["memory"] = configured.memory.plugin.digest
        if configured.memory.plugin.name not in CORES:
            try_out(configured.memory)
    experiment = Experiment(
        **vars(configured),
        env=configure_env(env, configured.settings),
        env_options=options,
        out=out,
        sources={role: digest for role, digest in digests.items() if digest != ""},
        source=source,
    )
    refusals.check_action_bounds(plugin, experiment.env)
    return experiment.with_data(memo) if env.name == NO_ENV else experiment


def _source(plugin: plugins.Plugin, request: Mapping[str, Any]) -> Source | None:
    given, env = request.get("data"), request["env"]
    if not issubclass(plugin.value, FromData):
        if env == NO_ENV:
            raise InputError(f"{plugin.name} learns from an env, so it cannot have none. {refusals.WITH_DATA}")
        return None
    if given is None and not (isinstance(env, str) and is_named(env)):
        raise InputError(f"{plugin.name} learns from a dataset. Give data=FILE, or an ogbench: or minari: env.")
    return Source.of(env if given is None else given, collect_data_keys(request))


def _configure(
    plugin: plugins.Plugin, layers: list[Layer], env: Env | None, source: Source | None, is_final: bool = True
) -> Configured:
    kind, given = plugin.value, merge(layers)
    named = given.get("memory")
    core = None if named is None or named.value in (None, NO_MEMORY) else find_memory(named.value)
    defaults = {**kind.run_defaults, **(kind.defaults_by_action.get(env.spaces.action.kind, {}) if env else {})}
    is_stored = any(layer.is_stored for layer in layers)
    defaults |= {} if is_stored else get_new_run_defaults(env)
    presets = [] if is_stored else _presets(plugin, env, source, core, given)
    if is_final and not is_stored and getattr(given.get("preset"), "value", None) == "fast":
        presets += _fast_presets(plugin, env, core)
    choices: dict[str, Choice] = merge([Layer(DEFAULT, defaults), *presets, *layers], refusals.learning_rates(kind))
    refusals.check_sizes(core, choices)
    if core is not None:
        chosen = ChosenMemory(core, validate(core.value, choices, "memory."))
        choices["memory"] = choices["memory"]._replace(value=chosen)
    if "encoder" in choices:
        choices["encoder"] = choices["encoder"]._replace(value=load_encoder(choices["encoder"].value))
    origins = {key: choice.origin for key, choice in choices.items()}
    if data_keys := collect_data_keys({key: choice.value for key, choice in choices.items()}):
        choices["data_keys"] = Choice(data_keys, DEFAULT, 0, named_by_user=False)
    algorithm, settings = validate(kind, choices, with_unused=is_final), validate(RunSettings, choices)
    algorithm = spaces_preset.fit_rollout(algorithm, settings.envs, origins)
    idle = {} if env is None else algorithm.unused_with(env.spaces) | find_unused_settings(env)
    if env is not None and not env.has_lives:
        idle["terminal_on_life_loss"] = f"{env.name}, which is not an Atari game from ale-py or EnvPool"
    if not isinstance(algorithm, OnPolicy):
        idle["terminal_on_life_loss"] = f"{plugin.name}, which is not on-policy"
    if env is not None and env.score is None:
        idle["score_fractions"] = f"{env.name}, which has no benchmark score"
    if not isinstance(algorithm, FromData):
        idle |= dict.fromkeys(OF_DATA, f"{plugin.name}, which reads no dataset")
    else:
        idle |= dict.fromkeys(("normalizer", "obs_offset"), f"{plugin.name}, which learns from a dataset")
        if not algorithm.reads_rewards:
            idle["normalize_reward"] = f"{plugin.name}, which reads no reward"
    if env is not None and env.name == NO_ENV:
        idle |= dict.fromkeys(_OF_PLAYING, "no env to play")
    refuse_unused(idle, choices)
    return Configured(plugin.name, algorithm, settings, origins, idle)


def _presets(
    plugin: plugins.Plugin,
    env: Env | None,
    source: Source | None,
    core: plugins.Plugin | None,
    given: Mapping[str, Choice],
) -> list[Layer]:
    names = lineage(plugin.value)
    # An env's own budget is for learning from nothing.
    but = ("steps", "envs") if issubclass(plugin.value, FromData) else ()
    presets = []
    topics = [(env.family, [env.task])] if env else []
    if env is not None and spaces_preset.is_selected(plugin.value, env, given):
        presets += spaces_preset.get_layers(plugin.value, env, given, core and core.name)
        # A family's settings for all algorithms, such as Atari's frame stack, still hold.
        presets += preset_layers([], topics, None)
        return presets + preset_layers(names, [], core and core.name)
    presets += preset_layers(names, topics, core and core.name, but)
    if source is not None and env is not None:
        so_far = {
            key: choice.value for key, choice in merge([Layer(DEFAULT, plugin.value.run_defaults), *presets]).items()
        }
        named = Source(env.name) if source.presets[0] is None and is_named(env.name) else source
        family, tasks = named.presets
        if "steps" in given and given["steps"].value not in (0, "0"):
            tasks = (*tasks, *(f"{task} online" for task in tasks))
        presets += preset_layers(
            names, [(family, tasks)], None, () if so_far.get("offline_updates") else ("offline_updates",)
        )
    return presets


def _fast_presets(plugin: plugins.Plugin, env: Env | None, core: plugins.Plugin | None) -> list[Layer]:
    if core is not None:
        raise InputError("preset=fast is not tuned for a memory. Leave one of the two out.")
    topics = [env.spaces.action.kind, env.family, env.task] if env else []
    if not (layers := preset_layers(lineage(plugin.value), [("fast", topics)], None)):
        raise InputError(
            f"{plugin.name} has no preset=fast {f'for {env.name}' if env else 'without an env'}. Leave it out, or take "
            "values to start from out of `paceline show ppo CartPole-v1 preset=fast`."
        )
    return [dataclasses.replace(each, origin="fast preset") for each in layers]
