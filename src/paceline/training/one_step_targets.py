"""Makes a hand-written one-step target, `batch.reward + self.discount * ...`, correct for any `n_step`.

A window of m transitions is one transition whose discount is γᵐ. An update that reads `batch.reward`, and neither
`batch.discount` nor `batch.steps`, takes no account of m. It is therefore run with `n_step=1` and with
`batch.discount` as its `discount`. What an update reads is found by tracing it, which adds nothing to a program.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr
from jax.interpreters.partial_eval import dce_jaxpr
from jaxtyping import PRNGKeyArray

from paceline.algorithms.base import Algorithm, Metrics
from paceline.algorithms.optimization import Clock
from paceline.errors import InputError, one_line
from paceline.experience.transition import Batch

_HINT = "Use batch.target(next_value, self.discount), or multiply next_value by batch.discount, or set n_step=1."


def run_update(algorithm: Algorithm, learner: Any, batch: Any, key: PRNGKeyArray, clock: Clock) -> tuple[Any, Metrics]:
    """Return `algorithm.update(learner, batch, key, clock)`, with each window's discount if the update needs it.

    Raises `InputError` for an update whose targets would be wrong either way.
    """
    # Built-in algorithms use `Batch.target`, and tracing them twice would delay every start.
    if not isinstance(batch, Batch) or type(algorithm).__module__.startswith("paceline."):
        return algorithm.update(learner, batch, key, clock)
    name, inputs = type(algorithm).__name__, _find_used_inputs(algorithm, learner, batch, key, clock)
    if batch.window is None or "reward" not in inputs or inputs & {"discount", "steps"} or "next_obs" not in inputs:
        return algorithm.update(learner, batch, key, clock)
    if "window" in inputs and "step_discount" not in inputs:  # `Batch.target` is given a constant discount.
        return algorithm.update(learner, batch, key, clock)
    n_step = batch.window.rewards.shape[-1]
    if "step_discount" not in inputs:
        raise InputError(
            f"With n_step={n_step}, batch.next_obs is up to {n_step} steps after batch.obs, but {name} uses "
            f"batch.reward without self.discount, batch.discount or batch.steps. {_HINT}"
        )
    try:
        one_step_algorithm = algorithm.model_copy(update={"discount": batch.discount, "n_step": 1})
        return one_step_algorithm.update(learner, batch, key, clock)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"With n_step={n_step}, a target made from batch.reward needs a discount of shape {batch.reward.shape}, "
            f"and {name} fails with such a self.discount ({one_line(error)}). {_HINT}"
        ) from error


def _find_used_inputs(algorithm: Algorithm, learner: Any, batch: Batch, key: PRNGKeyArray, clock: Clock) -> set[str]:
    """Return the fields of `batch` that the updated `learner` depends on, and "step_discount" for the setting."""

    def update(inputs: dict[str, Any]) -> Any:
        fields = {name: x for name, x in inputs.items() if name != "step_discount"}
        fields["window"] = batch.window and inputs["window"]._replace(total=inputs["reward"])
        traced_algorithm = algorithm.with_floats({"discount": inputs["step_discount"]})
        return traced_algorithm.update(learner, batch._replace(**fields), key, clock)[0]

    inputs = {name: getattr(batch, name) for name in ("reward", "discount", "steps", "next_obs", "window")}
    inputs["step_discount"] = jnp.float32(algorithm.discount)
    jaxpr = jax.make_jaxpr(update)(inputs).jaxpr
    names = [path[0].key for path, _ in jax.tree.leaves_with_path(inputs)]
    if _is_first_element_read(jaxpr, names.index("reward")):
        raise InputError(
            f"{type(algorithm).__name__} reads batch.reward[0], which is one row's reward: batch.reward has shape "
            f"{batch.reward.shape}, with no time axis. Use batch.reward."
        )
    is_used = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[1]
    return {name for name, used in zip(names, is_used, strict=True) if used}


def _is_first_element_read(jaxpr: Jaxpr, input_index: int) -> bool:
    vector: Any = jaxpr.invars[input_index]
    slices = (eqn for eqn in jaxpr.eqns if eqn.primitive.name == "slice" and eqn.invars[0] is vector)
    return any(eqn.params["limit_indices"] == (1,) != vector.aval.shape for eqn in slices)
