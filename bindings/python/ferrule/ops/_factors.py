"""Factorizations of each matrix in a batch, of float32, float64 or a complex type."""

from ferrule._builder import XlaOp, emit, lifted


def LU(a: XlaOp) -> tuple[XlaOp, XlaOp, XlaOp]:
    """L and U in one matrix, the pivots, and the order in which ``L @ U`` has the rows."""
    factors, pivots, permutation = emit("LU", a)
    return factors, pivots, permutation


def QR(a: XlaOp, full_matrices: bool) -> tuple[XlaOp, XlaOp]:
    """Q and R. With ``full_matrices``, Q is square even for a tall matrix."""
    q, r = emit("QR", a, full_matrices)
    return q, r


def QrDecomposition(a: XlaOp) -> tuple[XlaOp, XlaOp]:
    """R with the Householder reflectors below it, and the reflectors' scales."""
    factors, taus = emit("QrDecomposition", a)
    return factors, taus


def ProductOfElementaryHouseholderReflectors(a: object, taus: object) -> XlaOp:
    """The first columns of Q, as many as ``a`` has, from the results of ``QrDecomposition``."""
    return emit("ProductOfElementaryHouseholderReflectors", *lifted(a, taus))


def Eigh(
    a: XlaOp,
    lower: bool = True,
    max_iter: int = 15,
    epsilon: float = 1e-5,
    sort_eigenvalues: bool = True,
) -> tuple[XlaOp, XlaOp]:
    """The eigenvectors, as columns, and the rising eigenvalues, from one triangle of a matrix.

    They are always sorted and have the full precision of their type.
    """
    vectors, values = emit("Eigh", a, lower)
    return vectors, values


def SVD(a: XlaOp, max_iter: int = 100, epsilon: float = 1e-6) -> tuple[XlaOp, XlaOp, XlaOp]:
    """The square U, the falling values d and the square V, for which ``a`` is U diag(d) Vᴴ.

    They always have the full precision of their type.
    """
    u, d, v = emit("SVD", a)
    return u, d, v
