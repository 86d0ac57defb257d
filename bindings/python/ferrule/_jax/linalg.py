"""Lowers JAX's linear algebra to the custom calls that the runtime has built in.

Each has its primitive's operands and results, so a rule only chooses a target. There is one
algorithm for each, whichever the caller asks for.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.interpreters import mlir

Rule = Callable[..., Sequence[Any]]
Subset = tuple[int, int] | None

_DTYPES = ("float32", "float64", "complex64", "complex128")


def _call(routine: str, ctx: Any, *operands: Any) -> Sequence[Any]:
    dtype = np.dtype(ctx.avals_in[0].dtype).name
    if dtype not in _DTYPES:
        known = ", ".join(_DTYPES)
        raise NotImplementedError(f"Unsupported dtype {dtype} for {routine}: use one of {known}")
    results: Sequence[Any] = jax.ffi.ffi_lowering(f"ferrule_{routine}")(ctx, *operands)
    return results


def _plain(routine: str) -> Rule:
    return lambda ctx, *operands, **_: _call(routine, ctx, *operands)


def _ormqr(ctx: Any, *operands: Any, left: bool, transpose: bool) -> Sequence[Any]:
    side = "left" if left else "right"
    return _call(f"householder_{side}{'_adjoint' if transpose else ''}", ctx, *operands)


def _eigh(ctx: Any, a: Any, *, lower: bool, subset_by_index: Subset, **_: Any) -> Sequence[Any]:
    if subset_by_index is None or subset_by_index == (0, ctx.avals_in[0].shape[-1]):
        return _call("eigh_lower" if lower else "eigh_upper", ctx, a)
    kept = slice(*subset_by_index)

    def subset(a: jax.Array) -> list[jax.Array]:
        whole = jax.lax.linalg.eigh(a, lower=lower, symmetrize_input=False)
        return [each[..., kept] for each in whole]

    results: Sequence[Any] = mlir.lower_fun(subset)(ctx, a)
    return results


def _svd(
    ctx: Any, a: Any, *, full_matrices: bool, compute_uv: bool, subset_by_index: Subset, **_: Any
) -> Sequence[Any]:
    if subset_by_index is None or subset_by_index == (0, min(ctx.avals_in[0].shape[-2:])):
        kind = "values" if not compute_uv else "full" if full_matrices else "thin"
        return _call(f"svd_{kind}", ctx, a)
    kept = slice(*subset_by_index)

    def subset(a: jax.Array) -> list[jax.Array]:
        if not compute_uv:
            return [jax.lax.linalg.svd(a, compute_uv=False)[..., kept]]
        u, values, vh = jax.lax.linalg.svd(a, full_matrices=False, compute_uv=True)
        return [values[..., kept], u[..., kept], vh[..., kept, :]]

    results: Sequence[Any] = mlir.lower_fun(subset)(ctx, a)
    return results


def _eig(
    ctx: Any, a: Any, *, compute_left_eigenvectors: bool, compute_right_eigenvectors: bool, **_: Any
) -> Sequence[Any]:
    kinds = ("right", "both") if compute_right_eigenvectors else ("values", "left")
    return _call(f"eig_{kinds[bool(compute_left_eigenvectors)]}", ctx, a)


def _schur(ctx: Any, a: Any, *, sort_eig_vals: bool, **_: Any) -> Sequence[Any]:
    if sort_eig_vals:
        raise NotImplementedError("schur cannot sort its eigenvalues")
    with_vectors = ctx.replace(avals_out=[ctx.avals_out[0]] * 2)
    return _call("schur", with_vectors, a)[: len(ctx.avals_out)]


def _tridiagonal(ctx: Any, a: Any, *, lower: bool) -> Sequence[Any]:
    return _call("tridiagonal_lower" if lower else "tridiagonal_upper", ctx, a)


def _tridiagonal_solve(ctx: Any, *operands: Any, perturb_singular: bool = False) -> Sequence[Any]:
    return _call(f"tridiagonal_solve{'_perturbed' if perturb_singular else ''}", ctx, *operands)


RULES: dict[str, Rule] = {
    "lu_p": _plain("lu"),
    "geqrf_p": _plain("qr"),
    "geqp3_p": _plain("qr_pivoted"),
    "householder_product_p": _plain("householder_product"),
    "ormqr_p": _ormqr,
    "eigh_p": _eigh,
    "svd_p": _svd,
    "eig_p": _eig,
    "schur_p": _schur,
    "hessenberg_p": _plain("hessenberg"),
    "tridiagonal_p": _tridiagonal,
    "tridiagonal_solve_p": _tridiagonal_solve,
}
