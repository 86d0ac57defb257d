"""Fit the rational functions in tables.rs: `python fit.py > tables.rs && cargo fmt` (needs mpmath).

Each is the lowest in degree whose relative error is under half the spacing of its type at 1.
"""

from collections.abc import Callable
from itertools import count

import mpmath as mp

mp.mp.dps = 80
Function = Callable[[mp.mpf], mp.mpf]
DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.46)


def erf_inv_ratio(w: mp.mpf) -> mp.mpf:
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


# The name, the formula, the function, and its interval for f32 and for f64.
FITS: list[tuple[str, str, Function, float, float, float]] = [
    ("ERFC", "exp(x²) erfc(x)", lambda x: mp.exp(x * x) * mp.erfc(x), 0, 10.25, 27.5),
    ("ERF_INV", "erf_inv(y) / y, where x = -log(1 - y²)", erf_inv_ratio, 0, 16, 36.1),
    ("BESSEL_NEAR", "i1e(x) / x", lambda x: mp.besseli(1, x) * mp.exp(-x) / x, 0, 20, 20),
    (
        "BESSEL_FAR",
        "i1e(y) √y, where x = 1 / y",
        lambda x: mp.besseli(1, 1 / x) * mp.exp(-1 / x) / mp.sqrt(x),
        0,
        0.05,
        0.05,
    ),
    (
        "LGAMMA_NEAR",
        "lgamma(x) / ((x - 1) (x - 2))",
        lambda x: mp.loggamma(x) / ((x - 1) * (x - 2)),
        0.5,
        8,
        8,
    ),
    (
        "LGAMMA_FAR",
        "lgamma(y) - (y - ½) (log(y) - 1), where x = 1 / y",
        lambda x: mp.loggamma(1 / x) + (1 / x - 0.5) * (mp.log(x) + 1),
        0,
        0.125,
        0.125,
    ),
    (
        "DIGAMMA_NEAR",
        "x digamma(x) / (x - its positive root)",
        lambda x: x * mp.digamma(x) / (x - DIGAMMA_ROOT),
        0,
        8,
        8,
    ),
    (
        "DIGAMMA_FAR",
        "y (log(y) - digamma(y)), where x = 1 / y",
        lambda x: -(mp.log(x) + mp.digamma(1 / x)) / x,
        0,
        0.125,
        0.125,
    ),
]


def fit(xs: list[mp.mpf], ys: list[mp.mpf], above: int, below: int) -> tuple[list, list, mp.mpf]:
    """Least squares on P - y Q, reweighted until that stands for the relative error of P / Q."""
    q = [mp.mpf(1)]
    terms = [
        [x**k / y for k in range(above + 1)] + [-(x**k) for k in range(1, below + 1)]
        for x, y in zip(xs, ys, strict=True)
    ]
    for _ in range(4):
        weights = [1 / mp.polyval(q[::-1], x) for x in xs]
        rows = mp.matrix([[w * t for t in row] for w, row in zip(weights, terms, strict=True)])
        solution = list(mp.lu_solve(rows.T * rows, rows.T * mp.matrix(weights)))
        p, q = solution[: above + 1], [mp.mpf(1), *solution[above + 1 :]]
    ratios = [mp.polyval(p[::-1], x) / mp.polyval(q[::-1], x) for x in xs]
    return p, q, max(abs(ratio / y - 1) for ratio, y in zip(ratios, ys, strict=True))


def rational(function: Function, low: float, high: float, bits: int) -> str:
    # Chebyshev's nodes, drawn toward the low end, where these functions bend most.
    nodes = [(1 - mp.cospi((k + 0.5) / 80)) / 2 for k in range(80)]
    xs = [low + (high - low) * node * (1 + node) / 2 for node in nodes]
    ys = [function(x) for x in xs]
    for degree in count(2 if high < 1 else bits // 4):
        p, q, error = fit(xs, ys, degree // 2, degree - degree // 2)
        if error < mp.ldexp(1, -bits):
            break
    return f"[&{[float(c) for c in p]}, &{[float(c) for c in q]}]"


def main() -> None:
    print("//! Rational approximations, written by fit.py.\n\nuse super::Rational;")
    for name, formula, function, low, single_high, double_high in FITS:
        span = single_high if single_high == double_high else f"{single_high} ({double_high})"
        print(f"\n/// `{formula}`, from {low} to {span}.")
        print(f"pub const {name}: Rational = Rational {{")
        print(f"single: {rational(function, low, single_high, 24)},")
        print(f"double: {rational(function, low, double_high, 53)},\n}};", flush=True)


if __name__ == "__main__":
    main()
