"""tests/peers/test_pytree.py compares trees with JAX's."""

import collections
import dataclasses
import gc
import pickle
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from ferrule import pytree, weakref_lru_cache

Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass(frozen=True, slots=True)
class Layer:
    weights: object
    name: str = dataclasses.field(metadata={"static": True})


class Key:
    pass


class Listed:
    """Its constructor changes what it is given, so no stand-in for a leaf comes through it."""

    def __init__(self, items):
        self.items = list(items)


pytree.register_node(Listed, lambda node: ([node.items], "data"), lambda _, parts: Listed(*parts))


def structure(tree):
    return pytree.flatten(tree)[1]


def test_a_tree_comes_apart_and_together():
    tree = {"b": [1, None, (2,)], "a": Point(3, Layer(4, "first"))}
    leaves, treedef = pytree.flatten(tree)
    assert (leaves, treedef.num_leaves, treedef.unflatten(iter(leaves))) == ([3, 4, 1, 2], 4, tree)
    assert pickle.loads(pickle.dumps(treedef)) == treedef != 1
    assert structure(Layer(1, "a")) == structure(Layer(2, "a")) != structure(Layer(1, "b"))
    assert pytree.flatten(Layer)[0] == [Layer]
    assert pytree.flatten([1, [2]], lambda it: it == [2])[0] == [1, [2]]


def test_a_structure_pickles_without_making_its_nodes():
    tree = [Listed([1]), collections.defaultdict(list, b=(), a=None), {}]
    treedef = pytree.flatten(tree, lambda part: part == [1])[1]
    assert pickle.loads(pickle.dumps(treedef)) == treedef
    load, (nodes,) = treedef.__reduce__()
    for damaged in ([], nodes[1:], nodes[:-1], [("leaf", 0, None), ("dict", 1, ())]):
        with pytest.raises(ValueError, match="damaged"):
            load(damaged)


def test_bad_trees_raise():
    treedef = structure({"a": [0, 0]})
    for leaves, fault in (([1], "few"), ([1, 2, 3], "many")):
        with pytest.raises(ValueError, match=f"Too {fault} leaves"):
            treedef.unflatten(leaves)
    for other in ({"b": [0, 0]}, {"a": (0, 0)}, {"a": [0]}, 0, None):
        with pytest.raises(ValueError, match="does not match"):
            treedef.flatten_up_to(other)
    with pytest.raises(ValueError, match="sortable"):
        pytree.flatten({1: 0, "a": 0})
    cycle = []
    cycle.append(cycle)
    with pytest.raises(RecursionError):
        pytree.flatten(cycle)


def test_a_registered_type():
    class Box:
        def __init__(self, parts):
            self.parts = parts

    pytree.register_node(Box, lambda box: box.parts, lambda data, children: Box((children, data)))
    leaves, treedef = pytree.flatten(Box(([1, 2], ["unhashable"])))
    assert (treedef.unflatten(leaves).parts, hash(treedef)) == (
        ((1, 2), ["unhashable"]),
        hash(treedef),
    )
    for taken in (Box, dict):
        with pytest.raises(ValueError, match="registered already"):
            pytree.register_node(taken, print, print)
    with pytest.raises(TypeError, match="must be functions"):
        pytree.register_node(Key, None, None)
    with pytest.raises(ValueError, match=r"must return \(children, data\)"):
        pytree.flatten(Box(1))
    key = Key()
    key.cycle, dead = structure(Box(((), key))), weakref.ref(key)
    del key
    gc.collect()
    assert dead() is None


def test_the_cache_is_keyed_by_context_and_arguments_and_drops_the_oldest():
    context, key, calls = [0], Key(), []
    cached = weakref_lru_cache(lambda: context[0], lambda _, *a, **k: calls.append((a, k)), 2)
    for number in (1, 2, 1, 3, 1, 2):
        cached(key, number)
    context[0] = 1
    cached(key, 2)
    assert cached(key, a=1, b=2) is cached(key, b=2, a=1)
    assert [arguments for arguments, _ in calls] == [(1,), (2,), (3,), (2,), (2,), ()]
    assert cached.cache_info() == (3, 6, 2, 2)
    cached.cache_clear()
    assert cached.cache_info() == (0, 0, 2, 0)


def test_the_cache_lets_keys_and_their_results_die():
    cached, key = weakref_lru_cache(lambda: None, lambda *_: Key()), Key()
    results = [weakref.ref(cached(key, number)) for number in range(3)]
    assert all(result() for result in results)
    del key
    assert ([result() for result in results], cached.cache_info().currsize) == ([None] * 3, 0)


def test_threads_share_one_call_unless_it_fails():
    key, calls, together = Key(), [], threading.Barrier(8)

    def slow(_):
        calls.append(None)
        time.sleep(0.05)
        return 1 / (len(calls) - 1)

    def ask():
        together.wait()
        return cached(key)

    cached = weakref_lru_cache(lambda: None, slow)
    with ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(ask) for _ in range(8)]
    assert sorted(it.exception() is None and it.result() for it in futures) == [False] + [1] * 7
    assert len(calls) == 2
    endless = weakref_lru_cache(lambda: None, lambda key: endless(key))
    with pytest.raises(RecursionError):
        endless(key)
