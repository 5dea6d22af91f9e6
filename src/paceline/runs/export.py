"""A policy as an ONNX graph, from the env's own observation to its own action."""

import importlib
import itertools
import logging
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from paceline.envs.observations import MASK, Observations, Raw
from paceline.errors import InputError, one_line
from paceline.networks.inputs import Past
from paceline.runs.durable import write_atomically
from paceline.runs.policies import SavedPolicy
from paceline.training.agent import noise_shape

_TRIAL_ROWS, _TRIAL_STEPS = 32, 20


def write_onnx(policy: SavedPolicy, path: Path) -> dict[str, Any]:
    """The graph is tried against the policy before it is written. Gives its inputs and outputs."""
    algorithm, spaces, agent, _ = policy
    names = [part.name or "observation" for part in spaces.obs.parts] + [MASK] * (spaces.obs.mask is not None)
    if len(set(names)) < len(names):  # The mask is all that is observed.
        names[-1] = f"{MASK}_flags"

    blank, outputs = agent.blank_past(1), ["action"]
    layout, trial = spaces.obs.layout, _trial_observations(spaces.obs)
    if algorithm.needs_noise:
        shape, names = noise_shape(algorithm, spaces), [*names, "noise"]
        layout, trial = (
            (*layout, (shape, "float32")),
            (*trial, np.random.default_rng(0).standard_normal((_TRIAL_ROWS, *shape), np.float32)),
        )
    if blank is not None:
        names, outputs, size = [*names, "carry"], [*outputs, "next_carry"], _flat(blank.carry).shape[1]
        layout, trial = (*layout, ((size,), "float32")), (*trial, np.zeros((_TRIAL_ROWS, size), np.float32))

    def act(*inputs: Any) -> Any:
        obs, past = inputs[: len(spaces.obs.layout)], None
        if blank is not None:
            past = Past(_unflat(inputs[-1], blank.carry), jnp.zeros(inputs[-1].shape[0], bool))
        noise = inputs[len(obs)] if algorithm.needs_noise else None
        action, past = jax.tree.map(jnp.asarray, agent).act(algorithm, spaces, obs, past, noise)
        return (spaces.action.to_env(action), *([] if past is None else [_flat(past.carry)]))

    jitted = jax.jit(lambda *inputs: act(*inputs))
    with jax.default_matmul_precision("float32"):
        for _ in range(_TRIAL_STEPS * (blank is not None)):  # So that the trial is in the middle of an episode.
            trial = (*trial[:-1], np.roll(np.asarray(jitted(*trial)[1]), 1, 0))
        expected = jitted(*trial)
    inputs = [jax.ShapeDtypeStruct(("batch", *shape), dtype) for shape, dtype in layout]
    logging.getLogger("jax2onnx").setLevel(logging.ERROR)
    cumsum = jnp.cumsum
    try:
        model = importlib.import_module("jax2onnx").to_onnx(
            act, inputs, model_name="policy", input_names=names, output_names=outputs
        )
        feed = dict(zip(names, trial, strict=True))
        for name, part in zip(names, spaces.obs.parts, strict=False):
            if part.offset:
                _subtract_offset(model.graph, name, np.reshape(part.offset, part.shape))
                feed[name] = part.restore_offset(feed[name])
        content = model.SerializeToString()
        session = importlib.import_module("onnxruntime").InferenceSession(content, providers=["CPUExecutionProvider"])
        actual = session.run(None, feed)
    except Exception as error:
        raise InputError(
            f"This policy cannot be written as ONNX ({one_line(error)}). Use paceline.load, or only operations that "
            "jax2onnx supports."
        ) from error
    finally:
        jnp.cumsum = cumsum  # jax2onnx leaves one of its own in that place, which takes other arguments.
    if not all(map(_agree, actual, expected)):
        raise InputError(
            "The ONNX graph would act otherwise than the policy, so it was not written. Use paceline.load."
        )
    write_atomically(path, content)
    described = {"inputs": session.get_inputs(), "outputs": session.get_outputs()}
    return {"path": str(path), "seed": policy.record["seed"]} | {
        side: [{"name": each.name, "type": each.type, "shape": each.shape} for each in values]
        for side, values in described.items()
    }


def _subtract_offset(graph: Any, input_name: str, offset: np.ndarray) -> None:
    """Make the input `input_name` of the ONNX `graph` float64, and subtract `offset` before casting it to float32."""
    onnx = importlib.import_module("onnx")
    offset_name, difference_name, cast_name = (f"{input_name}/{role}" for role in ("offset", "difference", "float32"))
    for node in graph.node:
        node.input[:] = [cast_name if name == input_name else name for name in node.input]
    graph.initializer.append(onnx.numpy_helper.from_array(offset, offset_name))
    graph.node.insert(0, onnx.helper.make_node("Sub", [input_name, offset_name], [difference_name]))
    graph.node.insert(1, onnx.helper.make_node("Cast", [difference_name], [cast_name], to=onnx.TensorProto.FLOAT))
    next(
        value for value in graph.input if value.name == input_name
    ).type.tensor_type.elem_type = onnx.TensorProto.DOUBLE


def _agree(actual: Any, expected: Any) -> bool:
    """Rounding can tip a near tie between discrete actions."""
    close = np.isclose(actual, expected, rtol=1e-3, atol=1e-3 * np.abs(expected).max())
    return bool(close.reshape(_TRIAL_ROWS, -1).all(1).mean() >= 0.9)


def _flat(carry: Any) -> Array:
    """One row of floats for each env, so that a caller need not know what a core keeps."""
    return jnp.concatenate([x.reshape(x.shape[0], -1).astype(jnp.float32) for x in jax.tree.leaves(carry)], 1)


def _unflat(rows: Array, like: Any) -> Any:
    leaves, structure = jax.tree.flatten(like)
    edges = itertools.pairwise(itertools.accumulate((leaf.size for leaf in leaves), initial=0))
    pieces = (rows[:, a:b].reshape(-1, *x.shape[1:]).astype(x.dtype) for (a, b), x in zip(edges, leaves, strict=True))
    return jax.tree.unflatten(structure, pieces)


def _trial_observations(space: Observations) -> Raw:
    random, arrays = np.random.default_rng(0), []
    for part, (shape, dtype) in zip([*space.parts, None], space.layout, strict=False):
        size = (_TRIAL_ROWS, *shape)
        if part is not None and part.sizes:
            draw = np.reshape(part.starts, part.shape) + random.integers(np.reshape(part.sizes, part.shape), size=size)
        elif np.issubdtype(dtype, np.floating):
            draw = random.normal(size=size)
        else:
            draw = random.integers(256 if part is not None and part.pixels else 2, size=size)
        arrays.append(draw.astype(dtype))
    return tuple(arrays)
