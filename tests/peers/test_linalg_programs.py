"""Linear algebra as JAX lowers it for its CPU, a TPU and us, against what LAPACK gives."""

import os
import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.lax import linalg

import ferrule

CLIENT = ferrule.get_cpu_client()
UNSTABLE_TARGETS = ["lapack_sgeqp3_ffi", "lapack_sgesvd_ffi"]


def adjoint(a):
    return a.conj().mT


def reflect(a, **options):
    packed, taus = jnp.linalg.qr(a, mode="raw")
    return linalg.ormqr(packed.mT, taus, a + 1, **options)


def eigh(a, lower):
    vectors, values = linalg.eigh(a, lower=lower, symmetrize_input=False)
    return values, abs(vectors)


def svd(a, **options):
    u, values, vh = linalg.svd(a[..., 1:], **options)
    return values, u[..., :4] * values[..., None, :] @ vh


def eig(a, left, right):
    values, *vectors = linalg.eig(
        a, compute_left_eigenvectors=left, compute_right_eigenvectors=right
    )
    order = jnp.argsort(values.real + 0.01 * values.imag)
    columns = [jnp.take_along_axis(abs(each), order[..., None, :], -1) for each in vectors]
    return jnp.take_along_axis(values, order, -1), columns


def schur(a):
    t, z = linalg.schur(a)
    return z @ t @ adjoint(z), jnp.tril(t, -2)


def tridiagonal_solve(a, **options):
    return linalg.tridiagonal_solve(a[..., 0], a[..., 1], a[..., 2], a, **options)


# Where the answer is not unique, these give what is.
FUNCTIONS = {
    "cholesky": lambda a: jnp.linalg.cholesky(a @ adjoint(a) + jnp.eye(5)),
    "cholesky that fails": lambda a: jnp.linalg.cholesky(-a @ adjoint(a)),
    "triangular_solve": lambda a: [
        linalg.triangular_solve(a, a + 1, left_side=True, transpose_a=True, conjugate_a=True),
        linalg.triangular_solve(a, a + 1, lower=True, unit_diagonal=True),
    ],
    "lu": lambda a: [linalg.lu(a), linalg.lu(a[..., :3]), linalg.lu(a.at[..., 1].set(0))],
    "solve": lambda a: [jnp.linalg.solve(a, a + 1), jnp.linalg.slogdet(a)],
    "qr": lambda a: [linalg.qr(a[..., :3]), linalg.qr(a[..., :3, :]), linalg.qr(a, pivoting=True)],
    "ormqr": lambda a: [
        reflect(a, left=x, transpose=y) for x in (True, False) for y in (True, False)
    ],
    "eigh": lambda a: [eigh(a, True), eigh(a, False)],
    "svd": lambda a: [
        svd(a),
        svd(a, full_matrices=False, algorithm=linalg.SvdAlgorithm.QR),
        linalg.svd(a, compute_uv=False),
    ],
    "eig": lambda a: [eig(a, left, right) for left in (True, False) for right in (True, False)],
    "schur": schur,
    "hessenberg": linalg.hessenberg,
    "tridiagonal": lambda a: [linalg.tridiagonal(a), linalg.tridiagonal(a, lower=False)],
    "tridiagonal_solve": lambda a: [
        tridiagonal_solve(a, perturb_singular=x) for x in (False, True)
    ],
}


def matrices(batch, dtype):
    re, im = np.random.default_rng(3).standard_normal((2, batch, 5, 5))
    return (re + 1j * im if dtype == np.complex64 else re).astype(dtype)


def assert_agrees(text, function, a):
    executable = CLIENT.compile(text)
    printed = CLIENT.deserialize_executable(CLIENT.serialize_executable(executable))
    for each in executable, printed:
        results = each.execute([CLIENT.buffer_from_pyval(a)])
        for found, wanted in zip(results, jax.tree.leaves(jax.jit(function)(a)), strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-4, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_calls_of_lapack_are_served(name, dtype):
    a = matrices(2, dtype)
    text = jax.jit(FUNCTIONS[name]).lower(a).as_text()
    assert "@lapack_" in text
    assert_agrees(text, FUNCTIONS[name], a)


@pytest.mark.parametrize("name", ["solve", "qr", "eigh", "svd", "eig"])
def test_a_portable_artifact_with_a_polymorphic_batch(name):
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 5, 5"), np.float32)
    unstable = map(jax.export.DisabledSafetyCheck.custom_call, UNSTABLE_TARGETS)
    exported = jax.export.export(jax.jit(FUNCTIONS[name]), disabled_checks=[*unstable])(spec)
    assert_agrees(exported.mlir_module_serialized, FUNCTIONS[name], matrices(3, np.float32))


@pytest.mark.parametrize("function", [linalg.lu, linalg.qr, partial(eigh, lower=False)])
def test_the_targets_of_a_tpu_export_are_served(function):
    a = matrices(2, np.float32)
    text = jax.export.export(jax.jit(function), platforms=["tpu"])(a).mlir_module()
    assert "custom_call" in text
    assert_agrees(text, function, a)


def test_a_layout_that_would_transpose_the_matrix_is_refused():
    text = jax.jit(linalg.lu).lower(np.eye(2, dtype=np.float32)).as_text()
    with pytest.raises(
        ferrule.XlaRuntimeError, match=r"UNIMPLEMENTED.*operand_layouts.*by columns"
    ):
        CLIENT.compile(text.replace("dense<[0, 1]>", "dense<[1, 0]>"))


def test_our_own_lowerings():
    environment = {**os.environ, "JAX_PLATFORMS": "ferrule,cpu"}
    subprocess.run([sys.executable, __file__], env=environment, check=True, timeout=300)


def check_our_own_lowerings():
    theirs = jax.devices("cpu")[0]
    for name, function in FUNCTIONS.items():
        for a in matrices(2, np.float32), matrices(1, np.complex64)[0]:
            lowered = jax.jit(function).lower(a)
            assert "lapack" not in lowered.as_text(), name
            results = lowered.compile()(a), jax.jit(function)(jax.device_put(a, theirs))
            for found, wanted in zip(*map(jax.tree.leaves, results), strict=True):
                assert found.device.platform == "ferrule"
                np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-4, err_msg=name)

    # JAX's own CPU has no subsets.
    a = matrices(2, np.float32)
    for factorize in linalg.eigh, partial(linalg.svd, full_matrices=False):
        whole, part = factorize(a), factorize(a, subset_by_index=(1, 3))
        for all_of, some_of in zip(whole[:2], part[:2], strict=True):
            np.testing.assert_array_equal(some_of, all_of[..., 1:3])
    with pytest.raises(NotImplementedError, match="Unsupported dtype float16"):
        linalg.lu(a.astype(np.float16))


if __name__ == "__main__":
    check_our_own_lowerings()
