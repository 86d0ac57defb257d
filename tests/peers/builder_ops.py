"""Runs every op of the builder here and on XLA. It is a script, for XLA's flags and for any JAX."""

import importlib.util
import sys

import numpy as np

spec = importlib.util.spec_from_file_location("ferrule", f"{sys.argv[1]}/__init__.py")
sys.modules["ferrule"] = ferrule = importlib.util.module_from_spec(spec)
spec.loader.exec_module(ferrule)

import jax  # noqa: E402
from jax._src.interpreters import mlir as jax_mlir  # noqa: E402
from jax._src.lib import xla_client  # noqa: E402
from jax.extend.mlir import ir  # noqa: E402

from ferrule import PrimitiveType, Shape, XlaBuilder, mlir  # noqa: E402

jax.config.update("jax_enable_x64", True)
F32, rng, used = np.float32, np.random.default_rng(0), set()


class Watched:
    def __getattr__(self, name):
        used.add(name)
        return getattr(ferrule.ops, name)


ops = Watched()
X, Y = rng.uniform(0.1, 0.9, (2, 4, 4)).astype(F32)
SIGNED = np.append(X.ravel()[:9] * 8 - 4, F32([2.5, -0.5, -0.0, 0.0, np.inf, -np.inf, np.nan]))
INPUTS = {
    "x": X,
    "y": Y,
    "edges": SIGNED,
    "i": rng.integers(-99, 99, (4, 4), np.int32),
    "j": rng.integers(1, 4, (4, 4), np.int32),
    "z": (X + 1j * Y).astype(np.complex64),
    "image": rng.standard_normal((2, 4, 5, 4), F32),
    "state": np.uint64([3, 7]),
}


def computation(write, *shapes):
    builder = XlaBuilder("part")
    return builder.build(
        write(*(ops.Parameter(builder, n, Shape(it)) for n, it in enumerate(shapes)))
    )


def tupled(*values):
    return ops.Tuple(values[0].builder, values)


ADD, MAX, GE = (computation(it, "f32[]", "f32[]") for it in (ops.Add, ops.Max, ops.Ge))
BOTH = computation(lambda a, i, b, j: tupled(a + b, ops.Max(i, j)), *["f32[]", "s32[]"] * 2)
NEGATE, DOUBLE = (computation(it, "f32[4,4]") for it in (ops.Neg, lambda x: x + x))
STATE = "(s32[], (f32[4,4]))"


def elementwise(x, y, edges, i, j, z, **_):
    smooth = """Acos Asin Asinh Atan Atanh BesselI1e Cbrt Cos Cosh Digamma Erf ErfInv Erfc Exp Expm1
        Lgamma Log Log1p Logistic Reciprocal Rsqrt Sin Sinh Sqrt Square Tan Tanh"""
    exact = "Abs Ceil Floor IsFinite IsInf IsNegInf IsPosInf Neg Round RoundNearestEven Sign"
    relations = ["Eq", "Ne", "Lt", "Le", "Gt", "Ge"]
    for names, operands in [
        (smooth.split(), [x]),
        (exact.split(), [edges]),
        (["Acosh"], [x + 1]),
        (["Clz", "Not", "PopulationCount"], [i]),
        (["Conj", "Imag", "Real"], [z]),
        (
            [
                "Add",
                "Atan2",
                "Complex",
                "Div",
                "Max",
                "Min",
                "Mul",
                "NextAfter",
                "Pow",
                "Rem",
                "Sub",
            ],
            [x, y],
        ),
        (
            [
                "And",
                "Or",
                "Xor",
                "Div",
                "Rem",
                "ShiftLeft",
                "ShiftRightArithmetic",
                "ShiftRightLogical",
            ],
            [i, j],
        ),
        (relations + [f"{name}TotalOrder" for name in relations], [edges[:, None], edges[None]]),
        (["Zeta", "Polygamma"], [j.astype(F32) + 1, y]),
    ]:
        yield from (getattr(ops, name)(*operands) for name in names)
    yield from (ops.Add(x, y[0], [0]), ops.Sub(y[0], x, [1]), ops.Select(i > 0, x, 0.5))
    yield from (ops.Clamp(0.3, x, y + 0.3), ops.ReducePrecision(x, 5, 3))
    yield ops.ConvertElementType(x * 100, PrimitiveType.S8)
    yield ops.BitcastConvertType(ops.BitcastConvertType(x, np.uint8), np.int32)
    yield ops.Map(x.builder, [x, y], MAX, [0, 1])


def newest(x, y, i, **_):
    yield from (ops.Exp2(x), ops.Log2(x), ops.Fma(x, y, 2), ops.MulHi(i << 20, i << 20))


def layout(x, y, i, j, image, **_):
    b = x.builder
    yield from (ops.Constant(b, X.T), ops.ConstantLiteral(b, [True, False]))
    yield from (ops.Iota(b, Shape("f32[2,3]"), 1), ops.Iota(b, PrimitiveType.U8, 5))
    yield from (ops.Broadcast(x, [2]), ops.BroadcastInDim(x, [4, 3, 4], [2, 0]))
    yield from (ops.Reshape(x, [2, 8]), ops.Reshape(x, [1, 0], [16]), ops.Collapse(image, [1, 2]))
    yield from (ops.Transpose(image, [3, 0, 2, 1]), ops.Rev(x, [1]), ops.GetDimensionSize(image, 2))
    yield from (ops.Slice(x, [1, 0], [4, 4], [2, 3]), ops.SliceInDim(x, 1, 4, 2, 1))
    yield from (ops.Pad(x, 9, [(1, -1, 0), (0, 2, 1)]), ops.ConcatInDim(b, [x, y[:1]], 0))
    yield ops.DynamicSlice(x, [j[0, 0], 1], [2, 2])
    yield ops.DynamicUpdateSlice(x, y[:2, :3], [j[0, 0], j[1, 1]])
    yield ops.Gather(x, j[0], ops.GatherDimensionNumbers([1], [0], [0], 1), [1, 3])
    numbers = ops.ScatterDimensionNumbers([1], [0], [0], 1)
    yield ops.Scatter(x, j[0], y, ADD, numbers)
    yield ops.Scatter([x, i], j[0], [y, j], BOTH, numbers)


def linear(x, y, i, z, image, **_):
    yield from (ops.Dot(x, y), ops.Dot(x[0], y), ops.Dot(x, y[0]))
    yield ops.Dot(i.astype(np.int8), i.astype(np.int8), preferred_element_type=np.int32)
    yield ops.DotGeneral(image, x, (([3], [0]), ([1], [1])))
    yield ops.DotGeneral(x, y, ops.DotDimensionNumbers([0], [0]), None, np.float64)
    yield ops.ConvGeneralDilated(
        image, image[:, :2, :2, :3], [1, 2], [(1, 0), (2, 1)], [], [], None, 2
    )
    layouts, kernel = ("NHWC", "HWIO", "NCHW"), ops.Transpose(image, [0, 1, 3, 2])
    yield ops.ConvGeneralDilated(
        image, kernel, [1, 1], [(0, 0)] * 2, [1, 2], [2, 1], layouts, window_reversal=[True, False]
    )
    yield from (ops.Fft(z, kind, [4, 4]) for kind in (ops.FftType.FFT, ops.FftType.IFFT))
    yield ops.Fft(ops.Fft(x, ops.FftType.RFFT, [4]) * 2, ops.FftType.IRFFT, [4])
    definite, below = x @ x.T + np.eye(4, dtype=F32), np.tri(4, dtype=bool)
    yield ops.Select(below, ops.Cholesky(definite), 0)
    for how in ops.TriangularSolveOptions_Transpose:
        yield ops.TriangularSolve(z + 2 * np.eye(4, dtype="c8"), z, how != 2, how != 3, False, how)


def reductions(x, y, edges, i, j, image, state, **_):
    b = x.builder
    yield from (ops.Reduce(b, [x], [0], ADD, [0]), ops.Reduce(b, [x, i], [0, -99], BOTH, [1]))
    padding = [(1, 0), (0, 1)]
    yield ops.ReduceWindowWithGeneralPadding(x, 0, ADD, [2, 2], [1, 2], [2, 1], [1, 2], padding)
    yield ops.SelectAndScatterWithGeneralPadding(x, GE, [2, 2], [1, 1], padding, y, 0, ADD)
    yield from (ops.Sort(b, [edges]), ops.Sort(b, [j, i, x], num_keys=2, dimension=0))
    yield from (ops.Sort(b, [x], computation(ops.Gt, "f32[]", "f32[]")), ops.TopK(x, 2))
    yield ops.ApproxTopK(b, [x], [0], 2, 0, computation(ops.Gt, "f32[]", "f32[]"))
    _, mean, variance = trained = ops.BatchNormTraining(image, x[0], y[0], 1e-3, 3)
    yield from (trained, ops.BatchNormInference(image, x[0], y[0], mean, variance, 1e-3, 3))
    yield ops.BatchNormGrad(image, x[0], mean, variance, image * image, 1e-3, 3)
    yield ops.RngBitGenerator(ops.RandomAlgorithm.RNG_THREE_FRY, state, Shape("u32[6]"))
    # The numbers are each back end's own, so only their ranges can agree.
    uniform = ops.RngUniform(ops.Constant(b, F32(2)), 3, Shape("f32[64]"))
    yield (uniform >= 2) & (uniform < 3)
    yield abs(ops.RngNormal(ops.Constant(b, F32(100)), 1, Shape("f32[64]")) - 100) < 9


def control(x, y, j, **_):
    b = x.builder
    body = computation(lambda it: tupled(it[0] + 1, tupled(it[1][0] * 2)), STATE)
    yield ops.While(computation(lambda it: it[0] < 5, STATE), body, tupled(j[0, 0], tupled(x)))
    yield from (ops.Conditional(it, x, NEGATE, y, DOUBLE) for it in (j[0, 0] > 0, j[0, 0] < 0))
    yield from (ops.Conditional(j[0, 0] * it, [NEGATE, DOUBLE], [x, y]) for it in (0, 9))
    yield ops.GetTupleElement(ops.OptimizationBarrier(tupled(x, ops.Call(b, DOUBLE, [y]))), 1)


def collectives(x, i, **_):
    b, halves = x.builder, [[0, 2], [3, 1]]
    x = x * (ops.ReplicaId(b) + ops.PartitionId(b) + 1).astype(F32)
    yield from (ops.CrossReplicaSum(tupled(x, i)), ops.AllReduce(x, MAX, halves))
    yield from (ops.AllGather(x, 1, 4), ops.AllGather(x, 0, 2, halves))
    yield from (ops.ReduceScatter(x, ADD, 0, 2, halves), ops.AllToAll(x, 0, 1, 4, [range(4)]))
    yield ops.CollectivePermute(x, [(0, 1), (1, 3)])


def unrunnable(x, **_):
    """XLA's CPU cannot run these, or not without a host of its own. jaxlib must accept them."""
    b, shape = x.builder, Shape("f32[4,4]")
    fed, token = ops.InfeedWithToken(ops.CreateToken(b), shape)
    token = ops.AfterAll(b, [ops.OutfeedWithToken(x, token), ops.SendToHost(x, token, shape, 1)])
    yield from (fed, ops.RecvFromHost(token, shape, 2)[0], ops.CollectiveBroadcast(x, [[1, 0]]))
    yield ops.CustomCall(b, 'a "name"', [x], shape, b"\0\xff")
    yield ops.CustomCallWithLayout(b, "other", [x], shape, [shape])


def newest_unrunnable(x, **_):
    yield ops.CollectiveReduce(x, ADD, [[1, 0]])


def factors(x, **_):
    """These print as our own custom calls, so XLA's answers come from `factors_on_xla`."""
    yield from (*ops.LU(x), *ops.QR(x[:, :3], True), *ops.QR(x[:, :3], False))
    yield ops.ProductOfElementaryHouseholderReflectors(*ops.QrDecomposition(x))
    # Each vector's sign is free.
    yield from map(abs, (*ops.Eigh(x), *ops.SVD(x)))


def factors_on_xla():
    linalg = jax.lax.linalg
    yield from linalg.lu(X)
    for is_full in (True, False):
        yield from linalg.qr(X[:, :3], full_matrices=is_full)
    u, d, vh = linalg.svd(X)
    yield from (linalg.qr(X)[0], *map(abs, (*linalg.eigh(X, symmetrize_input=False), u, d, vh.T)))


def build(write):
    """The computation, and the line of `write` that gave each of its results."""
    builder, values, lines = XlaBuilder(write.__name__), [], []
    shapes = (Shape.array_shape(array.dtype, array.shape) for array in INPUTS.values())
    parameters = [ops.Parameter(builder, number, shape) for number, shape in enumerate(shapes)]
    for value in (generator := write(**dict(zip(INPUTS, parameters, strict=True)))):
        values.append(value)
        lines += [generator.gi_frame.f_lineno] * builder.get_shape(value).leaf_count()
    built = builder.build(tupled(*values))
    text = mlir.xla_computation_to_mlir_module(built)
    assert mlir.xla_computation_to_mlir_module(mlir.mlir_module_to_xla_computation(text)) == text
    return built, text, lines


def on_xla(text, replicas):
    devices, options = jax.devices()[:replicas], xla_client.CompileOptions()
    options.num_replicas = replicas
    options.device_assignment = xla_client.DeviceAssignment.create(np.arange(replicas)[:, None])
    executable = devices[0].client.compile_and_load(
        text, xla_client.DeviceList(tuple(devices)), options
    )
    everywhere = jax.NamedSharding(jax.sharding.Mesh(devices, "r"), jax.sharding.PartitionSpec())
    results = executable.execute_sharded([jax.device_put(it, everywhere) for it in INPUTS.values()])
    return results.disassemble_into_single_device_arrays()


def on_ferrule(built, replicas):
    client = ferrule.get_cpu_client(num_devices=replicas)
    executable = client.compile(built, ferrule.CompileOptions(num_replicas=replicas))
    shards = [[client.buffer_from_pyval(it, d) for d in client.devices()] for it in INPUTS.values()]
    return executable.execute_sharded_on_local_devices(shards)


RUNNABLE = elementwise, layout, linear, reductions, control, collectives, factors, newest
for write in (*RUNNABLE, unrunnable, newest_unrunnable):
    (built, text, lines), replicas = build(write), 4 if write is collectives else 1
    if write in (newest, newest_unrunnable) and jax.__version_info__ < (0, 12):
        continue
    with jax_mlir.make_ir_context():
        assert ir.Module.parse(text).operation.verify()
    if write in RUNNABLE:
        xlas = [[it] for it in factors_on_xla()] if write is factors else on_xla(text, replicas)
        results = zip(on_ferrule(built, replicas), xlas, lines, strict=True)
        for position, (ours, theirs, line) in enumerate(results):
            where = f"result {position} of {write.__name__}, from line {line}"
            ours, theirs = np.asarray([*map(np.asarray, ours)]), np.asarray(theirs)
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), where
            if ours.dtype.kind in "fc":
                np.testing.assert_allclose(ours, theirs, 2e-5, 2e-6, err_msg=where)
            else:
                np.testing.assert_array_equal(ours, theirs, err_msg=where)

functions = {
    name for name in ferrule.ops.__all__ if not isinstance(getattr(ferrule.ops, name), type)
}
assert functions <= used, f"these ops are not tried: {functions - used}"
print(f"{len(functions)} ops are tried")
