"""Limits on a YAML document's depth and on what its aliases expand to, checked before any value is constructed."""

import itertools
from typing import Any

from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

MAX_DEPTH = 50
MAX_EXPANSION = 100_000
"""Characters that aliases may add to a document."""
DEPTH_EXCEEDED = f"is nested more than {MAX_DEPTH} levels deep. Flatten it, and let no alias contain itself"


class YAMLLimitError(Exception):
    """The message is a predicate, whose subject the caller supplies."""


class LimitedConstructor(SafeConstructor):
    def construct_document(self, node: Node) -> Any:
        """Construct the value of the root `node`, or raise `YAMLLimitError`."""
        size, _ = _measure_node(node, 0, {})
        if size > node.end_mark.index + MAX_EXPANSION:
            raise YAMLLimitError(
                f"has aliases that expand to more than {MAX_EXPANSION:,} characters. Remove nested or repeated aliases"
            )
        return super().construct_document(node)


def _measure_node(node: Node, depth: int, cache: dict[int, tuple[int, int]]) -> tuple[int, int]:
    """Return the expanded size and the height of `node`, which is at `depth`. With `cache` this takes linear time."""
    if isinstance(node, ScalarNode):
        return len(node.value) + 1, 0
    if id(node) not in cache and depth < MAX_DEPTH:
        children = itertools.chain.from_iterable(node.value) if isinstance(node, MappingNode) else node.value
        sizes, heights = zip((1, 0), *(_measure_node(child, depth + 1, cache) for child in children), strict=True)
        cache[id(node)] = sum(sizes), max(heights) + 1
    if id(node) not in cache or depth + cache[id(node)][1] > MAX_DEPTH:
        raise YAMLLimitError(DEPTH_EXCEEDED)
    return cache[id(node)]
