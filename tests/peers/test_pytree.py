"""Random trees come apart and together as they do in jax.tree_util."""

import collections
import dataclasses
import random

import pytest

from ferrule import pytree

tree_util = pytest.importorskip("jax.tree_util")

Point = collections.namedtuple("Point", "x y")


@tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    weights: object
    name: str = dataclasses.field(metadata={"static": True})
    bias: object = None


class Bag(list):
    """Registered with both."""


class Opaque(dict):
    """Registered with neither, and so a leaf."""


for register in (pytree.register_node, tree_util.register_pytree_node):
    register(Bag, lambda bag: (bag[::-1], len(bag) % 2), lambda _, items: Bag(items[::-1]))


def grow(rng, depth):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice([None, rng.random(), "text", b"bytes", {1}, Opaque(a=1), range(2), Layer])
    items = [grow(rng, depth - 1) for _ in range(rng.randrange(4))]
    keyed = list(zip(rng.sample(rng.choice(["abcd", range(4)]), len(items)), items, strict=True))
    first, second = [*items, 0, 0][:2]
    return rng.choice(
        [
            items,
            tuple(items),
            dict(keyed),
            collections.OrderedDict(keyed),
            collections.defaultdict(rng.choice([list, int]), keyed),
            Point(first, second),
            Layer(first, rng.choice("ab"), second),
            Bag(items),
        ]
    )


def outcome(function, argument):
    try:
        return repr(function(argument))
    except ValueError:
        return "refused"


@pytest.mark.parametrize("seed", range(4))
def test_random_trees(seed):
    rng, matches = random.Random(seed), 0
    for _ in range(1000):
        tree, other = grow(rng, rng.randrange(4)), grow(rng, rng.randrange(3))
        stop = rng.choice([None, None, lambda it: it is None or isinstance(it, tuple)])
        (leaves, ours), (wanted, theirs) = (
            pytree.flatten(tree, stop),
            tree_util.tree_flatten(tree, stop),
        )
        assert [*map(id, leaves)] == [*map(id, wanted)]
        assert (ours.num_leaves, ours.num_nodes) == (theirs.num_leaves, theirs.num_nodes)
        assert repr(ours) == repr(theirs)
        assert [*map(repr, ours.children())] == [*map(repr, theirs.children())]
        for count in (len(leaves), len(leaves) - 1, len(leaves) + 1):
            assert outcome(ours.unflatten, range(count)) == outcome(theirs.unflatten, range(count))

        our_other, their_other = pytree.flatten(other)[1], tree_util.tree_structure(other)
        assert (ours == our_other, ours != our_other) == (
            theirs == their_other,
            theirs != their_other,
        )
        assert ours != our_other or hash(ours) == hash(our_other)
        matches += ours == our_other and ours.num_nodes > 1
        assert repr(ours.compose(our_other)) == repr(theirs.compose(their_other))
        for whole in (other, theirs.unflatten([other] * len(leaves))):
            assert outcome(ours.flatten_up_to, whole) == outcome(theirs.flatten_up_to, whole)
    assert matches
