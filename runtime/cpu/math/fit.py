"""Fit the polynomials of src/coefficients.rs.

Run `python fit.py > src/coefficients.rs && cargo fmt`. It needs mpmath.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby

import mpmath as mp

mp.mp.dps = 50
POINTS = 600
Function = Callable[[mp.mpf], mp.mpf]


@dataclass
class Fit:
    """A polynomial that is to match `target`, where an error counts `weight` times."""

    name: str
    doc: str
    interval: tuple[float, float]
    target: Function
    weight: Function
    single_terms: int
    double_terms: int


def remez(xs: list[mp.mpf], ys: list[mp.mpf], ws: list[mp.mpf], terms: int) -> list[mp.mpf]:
    """The polynomial whose greatest weighted error at these points is least."""
    nodes = [(2 * i + 1) * len(xs) // (2 * terms + 2) for i in range(terms + 1)]
    for _ in range(40):
        rows = [
            [xs[i] ** power for power in range(terms)] + [(-1) ** row / ws[i]]
            for row, i in enumerate(nodes)
        ]
        *found, _level = mp.lu_solve(mp.matrix(rows), mp.matrix([ys[i] for i in nodes]))
        errors = [w * (mp.polyval(found[::-1], x) - y) for x, y, w in zip(xs, ys, ws, strict=True)]
        runs = groupby(enumerate(errors), key=lambda point: point[1] > 0)
        peaks = [max((abs(error), i) for i, error in run) for _, run in runs]
        while len(peaks) > terms + 1:
            peaks.pop(0 if peaks[0] < peaks[-1] else -1)
        if len(peaks) <= terms or [i for _, i in peaks] == nodes:
            break
        nodes = [i for _, i in peaks]
    return found


def nearest(number: mp.mpf, bits: int) -> float:
    with mp.workprec(bits):
        return float(+number)


def coefficients(fit: Fit, terms: int, bits: int) -> list[float]:
    """Round one coefficient at a time, and let the later ones make up for it."""
    low, high = fit.interval
    xs = [low + (high - low) * mp.sinpi((i + 0.5) / POINTS / 2) ** 2 for i in range(POINTS)]
    ys, ws = [fit.target(x) for x in xs], [fit.weight(x) for x in xs]
    if low < 0:  # Dividing by x, below, would put a pole inside the interval.
        return [nearest(exact, bits) for exact in remez(xs, ys, ws, terms)]
    rounded: list[float] = []
    while len(rounded) < terms:
        rounded.append(nearest(remez(xs, ys, ws, terms - len(rounded))[0], bits))
        ys = [(y - rounded[-1]) / x for x, y in zip(xs, ys, strict=True)]
        ws = [w * x for x, w in zip(xs, ws, strict=True)]
    return rounded


def of_root(function: Function) -> Function:
    return lambda square: function(mp.sqrt(square))


def erf_slope(x: mp.mpf) -> mp.mpf:
    return mp.erf(x) / mp.sqrt(1 - mp.erf(x) ** 2) / x


FITS = [
    Fit(
        "EXP",
        "`exp(r) = 1 + r + r² P(r)` for `r` within `ln(2) / 2` of 0.",
        (-0.3467, 0.3467),
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 + 0.02,
        5,
        10,
    ),
    Fit(
        "COTH",
        "`r coth(r) = 1 + r² P(r²)` for `r` within `ln(2) / 4` of 0.",
        (0, 0.1734**2),
        of_root(lambda r: (r * mp.coth(r) - 1) / r**2),
        lambda square: square,
        2,
        5,
    ),
    Fit(
        "ATANH",
        "`2 atanh(s) = 2 s - s³ P(s²)` for `s` within `3 - 2 sqrt(2)` of 0.",
        (0, 0.1716**2),
        of_root(lambda s: 2 * (s - mp.atanh(s)) / s**3),
        lambda square: square,
        3,
        7,
    ),
    Fit(
        "SIN",
        "`sin(r) = r + r³ P(r²)` for `r` within a little over `pi / 2` of 0.",
        (0, 1.58**2),
        of_root(lambda r: (mp.sin(r) - r) / r**3),
        of_root(lambda r: r**3 / mp.sin(r)),
        4,
        8,
    ),
    Fit(
        "COT",
        "`r cot(r) = 1 + r² P(r²)` for `r` within a little over `pi / 4` of 0.",
        (0, 0.8**2),
        of_root(lambda r: (r * mp.cot(r) - 1) / r**2),
        lambda square: square,
        5,
        9,
    ),
    Fit(
        "ATAN",
        "`atan(t) = t + t³ P(t²)` for `t` up to 1.",
        (0, 1),
        of_root(lambda t: (mp.atan(t) - t) / t**3),
        of_root(lambda t: t**3 / mp.atan(t)),
        8,
        20,
    ),
    Fit(
        "ERF",
        "`erf(x) = y / sqrt(1 + y²)`, where `y = x + x P(x²)`, for `x` up to 4.",
        (0, 4**2),
        of_root(lambda x: erf_slope(x) - 1),
        of_root(lambda x: (1 - mp.erf(x) ** 2) / erf_slope(x)),
        9,
        0,
    ),
    Fit(
        "ERF_HEAD",
        "`erf(x) = x + x P(x²)` for `x` up to 1.",
        (0, 1),
        of_root(lambda x: mp.erf(x) / x - 1),
        of_root(lambda x: x / mp.erf(x)),
        0,
        12,
    ),
    Fit(
        "ERF_TAIL",
        "`erf(1 + t) = 1 - exp(P(t))` for `t` up to 5.",
        (0, 5),
        lambda t: mp.log(mp.erfc(1 + t)),
        lambda t: mp.erfc(1 + t) + 1e-14,
        0,
        17,
    ),
]

if __name__ == "__main__":
    print("//! Minimax polynomials, the constant term first, as `fit.py` prints them.\n")
    print("use crate::float::Polynomial;")
    for fit in FITS:
        single = coefficients(fit, fit.single_terms, 24)
        double = coefficients(fit, fit.double_terms, 53)
        print(f"\n/// {fit.doc}")
        print(f"pub const {fit.name}: Polynomial = Polynomial {{")
        print(f"single: &{single}, double: &{double} }};")
