"""A pytree's arrays by path name. How they are packed for speed does not show, so it is free to change."""

from collections.abc import Mapping
from typing import Any

import jax

from paceline.maths.bundles import Bundle, bundle
from paceline.networks.packing import Packed, pack


def by_name(tree: Any) -> dict[str, Any]:
    """
    >>> import jax.numpy as jnp
    >>> list(by_name({"net": pack({"bias": jnp.zeros(2)}), "steps": (1, None, 2)}))
    ['net.bias', 'steps.0', 'steps.2']
    """
    leaves = jax.tree.leaves_with_path(_unfolded(tree))
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def filled(tree: Any, arrays: Mapping[str, Any]) -> Any:
    """`tree`, with those of its arrays replaced that are named in `arrays`."""
    leaves = [arrays.get(name, leaf) for name, leaf in by_name(tree).items()]
    return _folded(tree, jax.tree.unflatten(jax.tree.structure(_unfolded(tree)), leaves))


def numbers(leaf: Any) -> Any:
    """A random key as its bits, and anything else as it is."""
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf


def _unfolded(tree: Any) -> Any:
    def unfold(node: Any) -> Any:
        if isinstance(node, Packed):
            return node.unpack()
        return _unfolded(node.unbundle()) if isinstance(node, Bundle) else numbers(node)

    return jax.tree.map(unfold, tree, is_leaf=_is_folded)


def _folded(like: Any, tree: Any) -> Any:
    def fold(node: Any, part: Any) -> Any:
        if isinstance(node, Packed):
            return pack(part)
        if isinstance(node, Bundle):
            return bundle(_folded(node.unbundle(), part))
        return jax.random.wrap_key_data(part, impl=jax.random.key_impl(node)) if _is_key(node) else part

    return jax.tree.map(fold, like, tree, is_leaf=_is_folded)


def _is_folded(node: Any) -> bool:
    return isinstance(node, Packed | Bundle)


def _is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
