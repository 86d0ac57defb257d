"""The factorizations, held to their definitions and to NumPy."""

import numpy as np
import pytest

import ferrule

TYPES = {
    "float32": "f32",
    "float64": "f64",
    "complex64": "complex<f32>",
    "complex128": "complex<f64>",
    "int32": "i32",
}
DTYPES = [np.float32, np.float64, np.complex64, np.complex128]
# Both sides of each change of method: plain loops, blocks, and faer's large iterations.
SHAPES = [(1, 1), (2, 2), (3, 3), (5, 3), (3, 7), (20, 17), (75, 20), (45, 70)]
ORDERS = [1, 2, 3, 6, 23]
CPU = ferrule.get_cpu_client()

every_type = pytest.mark.parametrize("dtype", DTYPES)


def tensor(shape, dtype):
    return f"tensor<{''.join(f'{size}x' for size in shape)}{TYPES[np.dtype(dtype).name]}>"


def result_types(routine, a):
    (*batch, m, n), dtype = a.shape, a.dtype
    k, real, wide = min(m, n), a.real.dtype, np.result_type(dtype, np.complex64)
    same, gaps = ((m, n), dtype), max(n - 1, 0)
    types = {
        "lu": [same, ((k,), np.int32), ((m,), np.int32)],
        "qr": [same, ((k,), dtype)],
        "qr_pivoted": [same, ((n,), np.int32), ((k,), dtype)],
        "eigh_lower": [same, ((n,), real)],
        "eigh_upper": [same, ((n,), real)],
        "svd_values": [((k,), real)],
        "svd_thin": [((k,), real), ((m, k), dtype), ((k, n), dtype)],
        "svd_full": [((k,), real), ((m, m), dtype), ((n, n), dtype)],
        "eig_values": [((n,), wide)],
        "eig_right": [((n,), wide), ((n, n), wide)],
        "eig_both": [((n,), wide), ((n, n), wide), ((n, n), wide)],
        "schur": [same, same],
        "hessenberg": [same, ((gaps,), dtype)],
    }.get(routine, [same])
    return [tensor((*batch, *shape), dtype) for shape, dtype in types]


def program(routine, operands, results):
    types = [tensor(each.shape, each.dtype) for each in operands]
    names = [f"%a{i}" for i in range(len(types))]
    return f"""func.func @main({", ".join(map(": ".join, zip(names, types, strict=True)))})
        -> ({", ".join(results)}) {{
      %r:{len(results)} = stablehlo.custom_call @ferrule_{routine}({", ".join(names)})
        : ({", ".join(types)}) -> ({", ".join(results)})
      return {", ".join(f"%r#{i}" for i in range(len(results)))} : {", ".join(results)}
    }}"""


def call(routine, *operands, client=CPU):
    results = result_types(routine, operands[-1] if len(operands) > 2 else operands[0])
    executable = client.compile(program(routine, operands, results))
    return [np.asarray(x) for x in executable.execute([*map(client.buffer_from_pyval, operands)])]


def random(shape, dtype, seed=0):
    re, im = np.random.default_rng(seed).standard_normal((2, *shape))
    return (re + 1j * im if np.issubdtype(dtype, np.complexfloating) else re).astype(dtype)


def awkward(shape, dtype):
    """A batch: random, of rank one, zero, nearly diagonal, a Jordan block, a cycle, tiny, huge."""
    a, eye, info = random(shape, dtype), np.eye(*shape), np.finfo(dtype)
    special = [np.ones(shape), np.zeros(shape), eye + 1e-9 * a, eye + np.eye(*shape, 1)]
    scaled = [a * (info.tiny * 2**24), a * (info.max / 2**12)]
    return np.array([a, *special, np.roll(eye, 1, axis=0), *scaled], dtype)


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def assert_close(found, wanted, like=None):
    """Compare each matrix to within a few roundings of the largest element of `like`."""
    like = wanted if like is None else like
    scale = np.abs(like).max(axis=(-1, -2), keepdims=True, initial=np.finfo(found.dtype).tiny)
    error = np.abs(found - wanted) / scale
    assert error.max(initial=0) <= 15 * max(like.shape[-2:]) * np.finfo(found.dtype).eps


def assert_orthonormal(q):
    assert_close(adjoint(q) @ q, np.eye(q.shape[-1]), like=np.ones(q.shape))


@every_type
@pytest.mark.parametrize("shape", SHAPES)
def test_lu_multiplies_back(shape, dtype):
    a, k = awkward(shape, dtype), min(shape)
    lu, pivots, order = call("lu", a)
    lower = np.tril(lu, -1)[..., :k] + np.eye(shape[0], k, dtype=dtype)
    assert_close(lower @ np.triu(lu)[:, :k], np.take_along_axis(a, order[..., None], axis=1))
    assert np.abs(lower).max() <= 1.5
    for swaps, wanted in zip(pivots, order, strict=True):
        rows = np.arange(shape[0])
        for step, row in enumerate(swaps):
            rows[[step, row]] = rows[[row, step]]
        np.testing.assert_array_equal(rows, wanted)


@every_type
@pytest.mark.parametrize("shape", SHAPES)
def test_qr_is_packed_as_lapack_packs_it(shape, dtype):
    a, k = awkward(shape, dtype), min(shape)
    packed, taus = call("qr", a)
    (q,) = call("householder_product", packed[..., :k], taus)
    assert_orthonormal(q)
    assert_close(q @ np.triu(packed)[:, :k], a)
    raw, numpy_taus = np.linalg.qr(a[0], mode="raw")
    assert_close(packed[0], raw.T)
    np.testing.assert_allclose(taus[0], numpy_taus, atol=1000 * np.finfo(dtype).eps)


@every_type
@pytest.mark.parametrize("shape", SHAPES)
def test_pivoted_qr_sorts_its_diagonal(shape, dtype):
    a, k = awkward(shape, dtype), min(shape)
    marks = np.zeros((len(a), shape[1]), np.int32)
    marks[1, -1] = 1
    packed, order, taus = call("qr_pivoted", a, marks)
    (q,) = call("householder_product", packed[..., :k], taus)
    assert_close(q @ np.triu(packed)[:, :k], np.take_along_axis(a, order[:, None] - 1, axis=2))
    assert (np.diff(np.abs(packed[0].diagonal())) <= 0).all()
    assert order[1, 0] == shape[1]


@every_type
@pytest.mark.parametrize(("m", "k", "others"), [(4, 3, 2), (50, 37, 30)])
def test_reflectors_multiply_on_either_side(m, k, others, dtype):
    packed, taus = call("qr", random((2, m, k), dtype))
    (q,) = call("householder_product", np.pad(packed, [(0, 0), (0, 0), (0, m - k)]), taus)
    c = random((2, m, others), dtype, seed=1)
    for side, factor, wanted in [
        ("left", c, q @ c),
        ("left_adjoint", c, adjoint(q) @ c),
        ("right", adjoint(c), adjoint(c) @ q),
        ("right_adjoint", adjoint(c), adjoint(q @ c)),
    ]:
        assert_close(call(f"householder_{side}", packed, taus, factor)[0], wanted)


@every_type
@pytest.mark.parametrize("n", [*ORDERS, 130])
def test_eigh_reads_one_triangle(n, dtype):
    a = awkward((n, n), dtype)[: 2 if n > 100 else None]
    a = a + adjoint(a)
    below = np.tri(n, dtype=bool)
    for routine, kept in [("eigh_lower", below), ("eigh_upper", below.T)][: 1 if n > 100 else 2]:
        vectors, values = call(routine, np.where(kept, a, np.nan))
        assert_orthonormal(vectors)
        assert_close(vectors * values[:, None] @ adjoint(vectors), a)
        assert (np.diff(values) >= 0).all()


@every_type
@pytest.mark.parametrize("shape", [*SHAPES, (135, 130)])
def test_svd_multiplies_back(shape, dtype):
    a, k = awkward(shape, dtype)[: 2 if shape[1] > 100 else None], min(shape)
    for routine in ["svd_thin", "svd_full"][: 1 if k > 100 else 2]:
        values, u, vh = call(routine, a)
        assert_orthonormal(u)
        assert_orthonormal(adjoint(vh))
        norms = np.broadcast_to(values[:, :1, None], a.shape)
        assert_close(u[..., :k] * values[:, None] @ vh[:, :k], a, like=norms)
        assert (np.diff(values) <= 0).all() and (values >= 0).all()
    assert_close(call("svd_values", a)[0][:, None], values[:, None], like=norms)


def test_svd_keeps_the_small_values_of_a_tall_matrix():
    a = random((40_000, 2), np.float32) @ np.float32([[1, 1], [0, 0.01]])
    np.testing.assert_allclose(call("svd_values", a)[0], np.linalg.svdvals(a), rtol=1e-3)


@every_type
@pytest.mark.parametrize("n", ORDERS)
def test_eig_gives_unit_vectors_on_both_sides(n, dtype):
    a = awkward((n, n), dtype)
    values, left, right = call("eig_both", a)
    assert_close(a @ right, right * values[:, None], like=a)
    assert_close(adjoint(left) @ a, adjoint(left) * values[..., None], like=a)
    np.testing.assert_allclose(np.linalg.norm([left, right], axis=-2), 1, rtol=1e-5)
    np.testing.assert_array_equal(call("eig_values", a)[0], values)
    wanted = np.linalg.eigvals(a[0])
    assert np.abs(values[0][:, None] - wanted).min(axis=0).max() < 1e-4


@pytest.mark.parametrize("dtype", [np.float64, np.complex64])
def test_a_large_eig_survives_a_defective_matrix(dtype):
    a = np.array([random((101, 101), dtype), np.triu(np.ones((101, 101)))], dtype)
    values, right = call("eig_right", a)
    assert_close(a @ right, right * values[:, None], like=a)
    np.testing.assert_allclose(np.linalg.norm(right, axis=-2), 1, rtol=1e-5)


def test_eig_balances_and_pairs():
    a, scales = random((6, 6), np.float64), 10.0 ** np.arange(0, 36, 6)
    values, vectors = call("eig_right", a * scales / scales[:, None])
    np.testing.assert_allclose(np.sort(values), np.sort(np.linalg.eigvals(a)), rtol=1e-10)
    (first,) = np.nonzero(values.imag > 0)
    assert len(first) > 0 and not vectors[:, values.imag == 0].imag.any()
    np.testing.assert_array_equal(vectors[:, first + 1], vectors[:, first].conj())


@every_type
@pytest.mark.parametrize("n", ORDERS)
def test_schur_and_hessenberg_are_similar_to_their_matrix(n, dtype):
    a = awkward((n, n), dtype)
    t, z = call("schur", a)
    assert_orthonormal(z)
    assert_close(z @ t @ adjoint(z), a)
    assert not np.tril(t, -1 if np.iscomplexobj(a) else -2).any()
    blocks = t.diagonal(-1, 1, 2) != 0
    assert not (blocks[:, 1:] & blocks[:, :-1]).any()
    assert (np.diff(t.diagonal(0, 1, 2))[blocks] == 0).all()

    packed, taus = call("hessenberg", a)
    q = np.array([np.eye(n)] * len(a), dtype)
    q[:, 1:, 1:] = call("householder_product", packed[:, 1:, :-1], taus)[0]
    assert_close(q @ np.triu(packed, -1) @ adjoint(q), a)


@every_type
@pytest.mark.parametrize("n", [1, 2, 9])
def test_tridiagonal_solve_pivots(n, dtype):
    (below, diagonal, above), b = random((3, n), dtype), random((n, 2), dtype, seed=1)
    diagonal[: n - 1 : 3] = 0
    a = np.diag(below[1:], -1) + np.diag(diagonal) + np.diag(above[:-1], 1)
    below[0] = above[-1] = np.nan
    for routine in "tridiagonal_solve", "tridiagonal_solve_perturbed":
        (x,) = call(routine, below, diagonal, above, b)
        assert_close(a @ x, b, like=x * np.abs(a).max())
    zeros = np.zeros(n, dtype)
    assert np.isnan(call("tridiagonal_solve", zeros, zeros, zeros, b)[0]).all()
    assert np.isfinite(call("tridiagonal_solve_perturbed", zeros, zeros, zeros, b)[0]).all()


@every_type
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_matrix_that_is_not_finite_spoils_only_its_own_results(bad, dtype):
    a = random((3, 4, 4), dtype)
    a[1, 2, 1] = bad
    for routine in "eigh_lower", "svd_full", "eig_both", "schur", "lu", "qr", "hessenberg":
        results = call(routine, a)
        assert all(np.isfinite(result[::2]).all() for result in results)
        if routine in ("lu", "qr", "hessenberg"):
            assert not np.isfinite(results[0][1]).all()
        else:
            assert all(np.isnan(result[1]).all() for result in results)


@pytest.mark.parametrize("client", [CPU, ferrule.get_interpreter_client()])
@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (0, 2, 2), (2, 0, 3)])
def test_empty_matrices(shape, client):
    a, (*batch, m, n) = np.zeros(shape, np.float32), shape
    _, u, vh = call("svd_full", a, client=client)
    np.testing.assert_array_equal(u, np.broadcast_to(np.eye(m), (*batch, m, m)))
    np.testing.assert_array_equal(vh, np.broadcast_to(np.eye(n), (*batch, n, n)))
    rows = call("lu", a, client=client)[2]
    np.testing.assert_array_equal(rows, np.broadcast_to(np.arange(m), (*batch, m)))
    for routine in ["qr", "svd_thin"] + ["eigh_lower", "eig_both", "schur", "hessenberg"] * (
        m == n
    ):
        assert all(result.size == 0 for result in call(routine, a, client=client))


@pytest.mark.parametrize(
    ("routine", "shape"),
    [("lu", (260, 260)), ("qr", (200, 200))]
    + [(routine, (37, 9, 9)) for routine in ("lu", "eigh_upper", "svd_thin", "eig_both")],
)
def test_bits_do_not_depend_on_threads_or_back_end(routine, shape):
    a = random(shape, np.float32)
    clients = [ferrule.get_cpu_client(num_threads=count) for count in (1, 3)]
    first, *others = [
        [result.tobytes() for result in call(routine, a, client=client)]
        for client in [*clients, ferrule.get_interpreter_client()]
    ]
    assert others == [first, first]


@pytest.mark.parametrize(
    ("routine", "shapes", "message"),
    [
        ("eigh_lower", [(2, 3)], "expected square matrices, found tensor<2x3xf32>"),
        ("householder_product", [(3, 2), (3,)], "cannot hold 3 reflectors"),
        ("householder_product", [(2, 3), (2,)], "more columns than rows"),
        ("householder_left", [(3, 2), (2,), (2, 3)], r"the other factor must be tensor<3x\?xf32>"),
        ("tridiagonal_solve", [(3,), (2,), (3,), (3, 1)], "each diagonal must be tensor<3xf32>"),
        ("householder_left", [(3, 2)], "expected 3 operands, found 1"),
    ],
)
def test_sizes_that_do_not_fit_are_refused(routine, shapes, message):
    with pytest.raises(ferrule.XlaRuntimeError, match=f"INVALID_ARGUMENT: 3:.*{message}"):
        call(routine, *(np.zeros(shape, np.float32) for shape in shapes))
