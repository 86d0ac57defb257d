"""Every operation against NumPy, bit for bit.

No call blocks, so one thread makes the calls of all ranks and then waits for them.
"""

import functools

import ml_dtypes
import numpy as np
import pytest

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (2, 4, 8, 16, 32, 64)]
EIGHT_BITS = "e3m4 e4m3 e4m3b11fnuz e4m3fn e4m3fnuz e5m2 e5m2fnuz e8m0fnu"
NARROW = ["float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn", "bfloat16"]
NARROW += [f"float8_{name}" for name in EIGHT_BITS.split()]
NAMES = ["bool", *INTEGERS, *NARROW, "float16", "float32", "float64", "complex64", "complex128"]
TYPES = [np.dtype(getattr(ml_dtypes, name, name)) for name in NAMES]
COMMON = [np.dtype("float32"), np.dtype("float64")]
UFUNCS = {
    "sum": np.add,
    "product": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "average": np.add,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


def ops_of(dtype):
    if "complex" in dtype.name:
        return ["sum", "product", "average"]
    if "float" in dtype.name:
        return ["sum", "product", "min", "max", "average"]
    return [op for op in UFUNCS if op != "average" or dtype.kind != "b"]


def values(rng, dtype, count):
    if dtype.kind == "b":
        return rng.random(count) < 0.5
    if "int" in dtype.name:
        limits = ml_dtypes.iinfo(dtype)
        wide = np.int64 if limits.min else np.uint64
        return rng.integers(limits.min, limits.max, count, wide, endpoint=True).astype(dtype)
    if "complex" in dtype.name:
        # Whole numbers, since NumPy may fuse the multiplications in a complex product.
        return (rng.integers(1, 9, count) + 1j * rng.integers(-9, 9, count)).astype(dtype)
    signs = 1 if "e8m0" in dtype.name else rng.choice([-1, 1], count)
    return ((0.5 + rng.random(count, np.float32)) * signs).astype(dtype)


def reduced(arrays, op):
    dtype, size = arrays[0].dtype, len(arrays)
    if "int" in dtype.name and op == "average":
        total = sum(
            array.astype(np.uint64 if "u" in dtype.name else int).astype(object) for array in arrays
        )
        means = np.where(total < 0, -(-total // size), total // size)
        return means.astype(np.uint64 if "u" in dtype.name else int).astype(dtype)
    wide = dtype
    if "float" in dtype.name and dtype.itemsize < 4:
        wide = np.float32
    elif dtype.name in ("int2", "int4", "uint2", "uint4"):
        wide = np.int64
    total = functools.reduce(UFUNCS[op], [array.astype(wide) for array in arrays])
    if op == "average":
        parts = total.view(total.real.dtype)
        parts /= size
    return total.astype(dtype)


class Case:
    """Random operands in random layouts, each among neighbours that must stay as they are."""

    def __init__(self, rng, groups, dtype, most):
        self.rng, self.groups, self.dtype, self.most = rng, groups, dtype, most
        self.ranks = range(len(groups))
        self.root = int(rng.integers(len(groups)))
        self.op = str(rng.choice(ops_of(dtype)))
        self.works, self.expected, self.margins = [], [], []

    def count(self):
        return int(self.rng.integers(self.most // 2 if self.most > 10_000 else 0, self.most + 1))

    def data(self, count):
        return values(self.rng, self.dtype, count)

    def place(self, content, becomes=None):
        step = self.rng.choice([1, 1, 1, 2, -1])
        raw = np.full((abs(step) * content.size + 2) * self.dtype.itemsize + 1, 0xA5, np.uint8)
        start = self.rng.integers(2)
        whole = raw[start : len(raw) - 1 + start].view(self.dtype)
        array = whole[1:-1][::step]
        array[...] = content
        self.margins += [whole[:1], whole[-1:], *([whole[2:-1:2]] if step == 2 else [])]
        self.expected.append((array, content if becomes is None else becomes))
        return array

    def output(self, becomes):
        return self.place(np.ones_like(becomes), becomes)

    def parts(self, place, arrays):
        is_even = len({array.size for array in arrays}) == 1
        if is_even and self.rng.random() < 0.5:
            return place(np.concatenate(arrays))
        return [place(array) for array in arrays]

    def pieces(self):
        even = self.count() if self.rng.random() < 0.5 else None
        return [self.data(self.count() if even is None else even) for _ in self.ranks]

    def alike(self):
        count = self.count()
        return [self.data(count) for _ in self.ranks]

    def call(self, start):
        self.works += [start(group, group.rank) for group in self.groups]

    def check(self, label):
        assert all(work.wait() and work.is_success() for work in self.works)
        for array, expected in self.expected:
            is_right = array.tobytes() == expected.tobytes()
            assert is_right, (label, self.dtype, self.op, array, expected)
        assert not any(margin.tobytes().strip(b"\xa5") for margin in self.margins), label


def broadcast(c):
    data = c.alike()
    c.call(lambda group, r: group.broadcast(c.place(data[r], data[c.root]), c.root))


def allreduce(c):
    data = c.alike()
    total = reduced(data, c.op)
    c.call(lambda group, r: group.allreduce(c.place(data[r], total), c.op))


def allreduce_coalesced(c):
    sets = [(data, reduced(data, c.op)) for data in (c.alike(), c.alike())]
    c.call(lambda g, r: g.allreduce_coalesced([c.place(x[r], total) for x, total in sets], c.op))


def reduce(c):
    data = c.alike()
    total = reduced(data, c.op)
    c.call(lambda g, r: g.reduce(c.place(data[r], total if r == c.root else None), c.root, c.op))


def allgather(c):
    data = c.pieces()
    c.call(lambda group, r: group.allgather([c.output(x) for x in data], c.place(data[r])))


def allgather_into(c):
    data = c.alike()
    c.call(lambda group, r: group.allgather_into(c.output(np.concatenate(data)), c.place(data[r])))


def gather(c):
    data = c.pieces()
    outputs = c.parts(c.output, data)
    c.call(lambda g, r: g.gather(outputs if r == c.root else None, c.place(data[r]), c.root))


def scatter(c):
    data = c.pieces()
    inputs = c.parts(c.place, data)
    c.call(lambda g, r: g.scatter(c.output(data[r]), inputs if r == c.root else None, c.root))


def reduce_scatter(c):
    lengths = c.pieces()
    data = [[c.data(piece.size) for piece in lengths] for _ in c.ranks]
    totals = [reduced(column, c.op) for column in zip(*data, strict=True)]
    c.call(lambda g, r: g.reduce_scatter(c.output(totals[r]), c.parts(c.place, data[r]), c.op))


def alltoall(c):
    data = [c.pieces() for _ in c.ranks]
    columns = list(zip(*data, strict=True))
    c.call(lambda g, r: g.alltoall(c.parts(c.output, columns[r]), c.parts(c.place, data[r])))


def alltoall_with_splits(c):
    data = [c.pieces() for _ in c.ranks]

    def start(group, rank):
        column, row = [row[rank] for row in data], data[rank]
        splits = [[piece.size for piece in pieces] for pieces in (column, row)]
        output, input = c.output(np.concatenate(column)), c.place(np.concatenate(row))
        return group.alltoall(output, input, *splits)

    c.call(start)


def messages(c):
    """Tags are received in the reverse of the order in which they were sent."""
    size = len(c.groups)
    for shift in range(1, min(size, 3)):
        for_tag = [c.pieces(), c.pieces()]
        for r, group in enumerate(c.groups):
            source, destination = (r - shift) % size, (r + shift) % size
            c.works += [group.send(c.place(for_tag[t][r]), destination, t) for t in (0, 1)]
            c.works += [group.recv(c.output(for_tag[t][source]), source, t) for t in (1, 0)]


def barrier(c):
    c.call(lambda group, _: group.barrier())


OPERATIONS = [
    *(broadcast, allreduce, allreduce_coalesced, reduce, allgather, allgather_into, gather),
    *(scatter, reduce_scatter, alltoall, alltoall_with_splits, messages, barrier),
]


def run_together(rng, groups, plan):
    cases = [(operation, Case(rng, groups, dtype, most)) for operation, dtype, most in plan]
    for operation, case in cases:
        operation(case)
    for operation, case in cases:
        case.check(operation.__name__)


@pytest.mark.parametrize("size", [1, 2, 3, 4, 5])
def test_every_operation(ranks, transport, size):
    rng, groups = np.random.default_rng(size), ranks.connect(size)
    assert groups[0].transports == [None] + [transport] * (size - 1)
    for most in 1, 5, 70, 3000:
        plan = [(operation, TYPES[rng.integers(len(TYPES))], most) for operation in OPERATIONS]
        run_together(rng, groups, [plan[at] for at in rng.permutation(len(plan))])
    run_together(rng, groups, [(each, COMMON[rng.integers(2)], 90_000) for each in OPERATIONS])


@pytest.mark.parametrize("size", [2, 3])
def test_arrays_of_several_segments(ranks, transport, size):
    rng, groups = np.random.default_rng(size), ranks.connect(size)
    for operation in broadcast, allreduce, reduce:
        run_together(rng, groups, [(operation, np.dtype("float64"), 900_001)])


@pytest.mark.parametrize("size", [1, 3])
def test_every_reduction_of_every_type(ranks, size):
    rng, groups = np.random.default_rng(size), ranks.connect(size)
    assert len(TYPES) == 30
    for dtype in TYPES:
        for op in ops_of(dtype):
            case = Case(rng, groups, dtype, 1500)
            case.op = op
            allreduce(case)
            case.check("allreduce")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_min_and_max_keep_nan_and_order_zeros(ranks, dtype):
    groups = ranks.connect(2)
    pairs = [(0.0, -0.0), (-0.0, 0.0), (np.nan, -np.inf), (np.inf, np.nan), (-2.0, 1.0)] * 20
    for op, expected in [
        ("min", [-0.0, -0.0, np.nan, np.nan, -2.0]),
        ("max", [0.0, 0.0, np.nan, np.nan, 1.0]),
    ]:
        arrays = np.array(pairs, dtype).T.copy()
        for work in [group.allreduce(arrays[group.rank], op) for group in groups]:
            work.wait()
        assert arrays.tobytes() == np.array(expected * 40, dtype).tobytes()


def test_views_of_several_axes(ranks):
    groups = ranks.connect(2)
    wholes = [np.arange(360.0).reshape(3, 4, 5, 6) * (rank + 1) for rank in range(2)]
    expected = [whole.copy() for whole in wholes]
    for view in (lambda x: x[1:, ::2].T), (lambda x: x[0, :, 1:4]), (lambda x: x[0, 0, 0, :1]):
        total = view(expected[0]) + view(expected[1])
        view(expected[0])[...] = view(expected[1])[...] = total
        for work in [group.allreduce(view(wholes[group.rank])) for group in groups]:
            work.wait()
    np.testing.assert_array_equal(wholes, expected)


@pytest.mark.parametrize("shift", [0, 1])
def test_inputs_may_lie_within_outputs(ranks, transport, shift):
    groups, n = ranks.connect(3), 200_000
    start = np.arange(9 * n).reshape(3, 3, n)

    def run(call):
        arrays = start.copy()
        for work in [call(g, arrays[g.rank], arrays[g.rank, (g.rank + shift) % 3]) for g in groups]:
            work.wait()
        return arrays

    gathered = run(lambda group, whole, part: group.allgather_into(whole, part))
    scattered = run(lambda group, whole, part: group.reduce_scatter(part, whole))
    for rank in range(3):
        place = (rank + shift) % 3
        assert (gathered[:, rank] == start[rank, place]).all()
        assert (scattered[rank, place] == start[:, rank].sum(0)).all()
    assert (run(lambda group, whole, _: group.alltoall(whole, whole)) == start.swapaxes(0, 1)).all()
