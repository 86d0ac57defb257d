"""The builder by itself. tests/peers/test_builder_ops.py compares each op with XLA."""

import operator
import pickle
import sys

import numpy as np
import pytest

import ferrule
from ferrule import PrimitiveType, Shape, XlaBuilder, XlaRuntimeError, jit, mlir, ops

F32 = np.float32


def parameters(*shapes):
    builder = XlaBuilder("test")
    return builder, *(ops.Parameter(builder, n, Shape(shape)) for n, shape in enumerate(shapes))


def run(client, computation, *arrays):
    results = client.compile(computation).execute([client.buffer_from_pyval(it) for it in arrays])
    return [np.asarray(result).tolist() for result in results]


def test_shapes():
    matrix = Shape.array_shape(np.dtype(F32), (2, 3))
    assert matrix == Shape.array_shape(PrimitiveType.F32, [2, 3], [1, 0]) == Shape("f32[2,3]{1,0}")
    assert (matrix.dimensions(), matrix.rank(), matrix.element_type()) == ((2, 3), 2, F32)
    nested = Shape.tuple_shape([matrix, Shape.tuple_shape([]), Shape.token_shape()])
    assert repr(nested) == "(f32[2,3], (), token[])"
    assert {Shape(repr(nested)), pickle.loads(pickle.dumps(nested))} == {nested}
    assert (nested.leaf_count(), nested.xla_element_type()) == (2, PrimitiveType.TUPLE)
    for element in PrimitiveType:
        if element.name not in ("PRIMITIVE_TYPE_INVALID", "TUPLE", "OPAQUE_TYPE", "TOKEN"):
            builder, value = parameters(repr(Shape.scalar_shape(element)))
            assert builder.get_shape(value).xla_element_type() == element
    for text in ("", "f32", "f33[2]", "(f32[2]", "f32[2] f32[2]", "f32[-1]", "(f32[] s32[])"):
        with pytest.raises(XlaRuntimeError, match="INVALID_ARGUMENT"):
            Shape(text)
    with pytest.raises(XlaRuntimeError, match="row-major"):
        Shape("f32[2,3]{0,1}")


def test_the_root_is_the_last_op_unless_given(client):
    builder, x = parameters("f32[2]")
    double = ops.Add(x, x)
    ops.Mul(double, double)
    with pytest.raises(XlaRuntimeError):
        ops.Add(ops.Constant(XlaBuilder("other"), F32(1)), x)
    assert run(client, builder.build(), F32([1, 2])) == [[4, 16]]
    assert run(client, builder.build(double), F32([1, 2])) == [[2, 4]]
    builder, unsigned, _ = parameters("u8[]", "u8[]")
    abs(unsigned)
    assert run(client, builder.build(), np.uint8(1), np.uint8(2)) == [1]


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda b, x, i: ops.Add(x, i), "add: element types differ"),
        (lambda b, x, i: ops.Add(x, ops.Transpose(x, [1, 0])), "add: sizes differ"),
        (lambda b, x, i: ops.Add(x, F32([1, 2, 3])), "ranks differ.*broadcast_dimensions"),
        (lambda b, x, i: ops.Dot(x, x), "contracting sizes differ: lhs has 3, rhs has 2"),
        (lambda b, x, i: ops.Reshape(x, [7]), "reshape"),
        (lambda b, x, i: ops.Reshape(x, [-1]), "Reshape: a size or an axis is out of range"),
        (lambda b, x, i: ops.Broadcast(x, [2**64 - 1]), "must be known"),
        (lambda b, x, i: ops.Slice(x, [0], [1, 1]), "slice: the numbers of starts"),
        (lambda b, x, i: ops.SliceInDim(x, 0, 1, 0, 0), "slice"),
        (lambda b, x, i: ops.Exp(ops.Tuple(b, [x])), "expected an array"),
        (lambda b, x, i: ops.GetTupleElement(ops.Tuple(b, [x]), 1), "has no element 1"),
        (lambda b, x, i: ops.Parameter(b, 0, Shape("f32[]")), "parameter 0 exists already"),
        (lambda b, x, i: ops.Add(x, parameters("f32[]")[1]), "cannot be used in"),
        (lambda b, x, i: ops.Call(b, b.build(), [i, x]), "call: the parameters of"),
        (lambda b, x, i: ops.Reduce(b, [x], [0], b.build(), [0]), "reduce: the body's parameters"),
        (lambda b, x, i: ops.QR(i, True), "qr: expected f32, f64 or a complex type"),
        (lambda b, x, i: ops.SVD(x[0]), "svd_full: expected matrices"),
        (lambda b, x, i: ops.Eigh(x), "expected square matrices"),
        (lambda b, x, i: ops.ApproxTopK(b, [x], [0], 4, 1, b.build()), "size 3 has no top 4"),
        (lambda b, x, i: ops.AllGather(x, 0, 3, [[0, 1]]), "all_gather: the result must be"),
    ],
)
def test_an_error_is_raised_at_the_call_and_names_its_line(client, write, message):
    builder, x, i = parameters("f32[2,3]", "s32[2,3]")
    line = write.__code__.co_firstlineno
    with pytest.raises(
        XlaRuntimeError, match=f"INVALID_ARGUMENT: .*builder.py:{line}: .*{message}"
    ):
        write(builder, x, i)
    ones = np.ones((2, 3), F32)
    assert run(client, builder.build(-x), ones, ones.astype(np.int32)) == [(-ones).tolist()]


def test_what_cannot_be_built():
    builder = XlaBuilder("gap")
    with pytest.raises(XlaRuntimeError, match="no ops"):
        builder.build()
    x = ops.Parameter(builder, 1, Shape("f32[]"))
    with pytest.raises(XlaRuntimeError, match="no parameter 0"):
        builder.build()
    with pytest.raises(TypeError, match="no value until its program runs"):
        bool(x > 0)
    with pytest.raises(TypeError, match="must be an XlaOp"):
        ops.Add(1, 2)
    with pytest.raises(TypeError, match=r"ops\.Call: expected an XlaComputation, not .*function"):
        ops.Call(builder, ops.Neg, [x])
    with pytest.raises(TypeError, match=r"ops\.Transpose"):
        ops.Transpose(x, "a")
    with pytest.raises(XlaRuntimeError, match="RESOURCE_EXHAUSTED"):
        for _ in range(sys.getrecursionlimit()):
            x = ops.Tuple(builder, [x])


def test_an_alias_consumes_its_argument(client):
    builder, state = parameters("(f32[4], (s32[], f32[4]))")
    builder.setup_alias([1], 0, [1, 1])
    executable = client.compile(builder.build(ops.Tuple(builder, [state[0], state[1][1] + 1])))
    arguments = [np.ones(4, F32), np.int32(0), np.ones(4, F32)]
    buffers = [client.buffer_from_pyval(it, force_copy=True) for it in arguments]
    address = buffers[2].unsafe_buffer_pointer()
    _, updated = executable.execute(buffers)
    assert [buffer.is_deleted() for buffer in buffers] == [False, False, True]
    assert (updated.unsafe_buffer_pointer(), updated.to_py().tolist()) == (address, [2] * 4)
    with pytest.raises(XlaRuntimeError, match="only arrays share memory"):
        builder.setup_alias([0], 0, [1])


ARITHMETIC = ["add", "sub", "mul", "floordiv", "mod", "lt", "le", "gt", "ge", "eq", "ne"]


@pytest.mark.parametrize(
    ("dtype", "name"),
    [(F32, name) for name in [*ARITHMETIC, "truediv"]]
    + [(dtype, name) for dtype in (np.int32, np.uint8) for name in [*ARITHMETIC, "and_", "xor"]],
)
def test_operators_are_numpys(dtype, name):
    apply = getattr(operator, name)
    x, y = np.array([[-7, 5, 6], [7, -5, 1]]).astype(dtype), np.array([2, -3, 4]).astype(dtype)

    def mixed(a, b, number):
        return apply(a, b), apply(y, a), apply(3, a), apply(a, number), apply(a[:, :1], b)

    with np.errstate(over="ignore"):
        for found, wanted in zip(jit(mixed)(x, y, 4), mixed(x, y, 4), strict=True):
            np.testing.assert_array_equal(np.asarray(found), wanted, strict=True)


@pytest.mark.parametrize("divide", [operator.floordiv, operator.mod])
@pytest.mark.parametrize(
    "values",
    [
        F32([0.0, -0.0, 0.1, 0.5, -0.5, 1, 2, -2, 7, np.inf, -np.inf, np.nan]),
        np.int8([0, 1, -1, 7, -7, 127, -128]),
        np.uint8([0, 1, 7, 255]),
    ],
)
def test_division_is_numpys_at_the_edges(divide, values):
    found = np.asarray(jit(divide)(values[:, None], values))
    with np.errstate(all="ignore"):
        wanted = divide(values[:, None], values)
    np.testing.assert_array_equal(found, wanted, strict=True)
    np.testing.assert_array_equal(np.signbit(found[found == 0]), np.signbit(wanted[wanted == 0]))


def test_other_operators_are_numpys():
    x, i = np.arange(24, dtype=F32).reshape(2, 3, 4), np.int8([-8, 3])

    def mixed(x, i):
        slices = x[1], x[..., -1], x[:, None, ::-2, 1:], x[1:1], x[::-1, 0, 3:0:-2], x[-1, -1, -1]
        products = x @ x[0].T, x[0, 0] @ x[0].T, x[0].T @ x, x[:1] @ x[:, :1].T[..., 0]
        bits = i >> 1, i.astype(np.uint8) >> 1, 1 << abs(i) % 4, ~i, -i, i | 1
        return *slices, *products, *bits, x**2, *x[0, :, 0]

    for found, wanted in zip(jit(mixed)(x, i), mixed(x, i), strict=True):
        np.testing.assert_array_equal(np.asarray(found), wanted, strict=True)
    for write in (lambda i: i * 0.5, lambda i: i / i, lambda i: i[i]):
        with pytest.raises(TypeError):
            jit(write)(i)
    with pytest.raises(IndexError):
        jit(lambda i: i[2])(i)


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize("shape", [(4, 4), (2, 5, 3), (2, 3, 5), (1, 1), (0, 3, 2)])
def test_factors_multiply_back(dtype, shape):
    real, imaginary = np.random.default_rng(0).standard_normal((2, *shape))
    a, least = real + 1j * imaginary if dtype is np.complex128 else real, min(shape[-2:])

    def factors(write, matrices=a):
        return map(np.asarray, jit(write)(matrices))

    def check(found, wanted):
        np.testing.assert_allclose(found, wanted, atol=1e-12, strict=True)

    for is_full in (False, True):
        found = factors(lambda a, is_full=is_full: ops.QR(a, is_full))
        numpys = np.linalg.qr(a, "complete" if is_full else "reduced")
        for own, wanted in zip(found, numpys, strict=True):
            check(own, wanted)
    packed, _, rows = factors(ops.LU)
    lower = np.tril(packed[..., :least], -1) + np.eye(shape[-2], least)
    check(lower @ np.triu(packed[..., :least, :]), np.take_along_axis(a, rows[..., None], -2))
    u, d, v = factors(ops.SVD)
    assert (u.shape[-2:], v.shape[-2:]) == ((shape[-2],) * 2, (shape[-1],) * 2)
    check(u[..., :least] * d[..., None, :] @ adjoint(v[..., :least]), a)
    square = a @ adjoint(a)
    for is_lower, half in ((True, np.tril(square)), (False, np.triu(square))):
        v, w = factors(lambda a, is_lower=is_lower: ops.Eigh(a, is_lower), half)
        check(v * w[..., None, :] @ adjoint(v), square)


TUPLED = """
func.func private @twice(%x: tensor<f32>) -> tensor<f32> {
  %y = stablehlo.add %x, %x : tensor<f32>
  return %y : tensor<f32>
}
func.func @main(%t: tuple<tensor<f32>>) -> (tuple<tensor<f32>>, tensor<f32>) {
  %x = stablehlo.get_tuple_element %t[0] : (tuple<tensor<f32>>) -> tensor<f32>
  %y = call @again(%x) : (tensor<f32>) -> tensor<f32>
  return %t, %y : tuple<tensor<f32>>, tensor<f32>
}
func.func private @again(%x: tensor<f32>) -> tensor<f32> {
  %y = call @twice(%x) : (tensor<f32>) -> tensor<f32>
  return %y : tensor<f32>
}
"""


def test_text_becomes_a_part_of_another_computation(client):
    part = mlir.mlir_module_to_xla_computation(TUPLED)
    assert repr(part.program_shape()) == "((f32[])) -> ((f32[]), f32[])"
    builder, x = parameters("f32[]")
    for _ in range(2):
        (same,), x = ops.Call(builder, part, [ops.Tuple(builder, [x])])
    text = mlir.xla_computation_to_mlir_module(builder.build(ops.Tuple(builder, [same, x])))
    assert run(client, text, F32(3)) == run(client, ferrule.XlaComputation(text), F32(3)) == [6, 12]
    tupled = mlir.mlir_module_to_xla_computation(text, use_tuple_args=True, return_tuple=True)
    assert repr(tupled.program_shape()) == "((f32[])) -> (f32[], f32[])"
    with pytest.raises(XlaRuntimeError, match="INVALID_ARGUMENT"):
        mlir.mlir_module_to_xla_computation("func.func {")
