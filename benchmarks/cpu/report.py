"""Measures every workload beside XLA:CPU, and rewrites the CPU figures in docs/performance.md."""

import html
import json
import math
import re
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from measure import timed

import ferrule

HERE = Path(__file__).resolve().parent
DOCS = HERE.parents[1] / "docs"
DEVICE = ferrule.get_cpu_client().devices()[0]

Figures = dict[str, dict[str, float]]


def measure(*arguments: str) -> Figures:
    command = [sys.executable, str(HERE / "measure.py"), *arguments]
    print("measuring", *arguments, file=sys.stderr)
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    return {row["name"]: row for row in map(json.loads, lines)}


def peak_flops() -> float:
    command = ["cargo", "run", "-q", "--release", "-p", "ferrule-cpu-products", "--example"]
    command += ["speed", str(DEVICE.num_threads), "machine"]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, cwd=HERE).stdout
    peak = re.search(r"peak: (\d+) GFLOP/s", output)
    return float(peak[1]) * 1e9 if peak else math.inf


@cache
def bandwidth(size: int) -> float:
    """The best rate at which NumPy, on all threads, reads or copies `size` bytes in all."""
    threads, repeats = DEVICE.num_threads, max(2, (256 << 20) // size)
    shares = [np.ones((2, max(1, size // threads // 8)), np.uint32) for _ in range(threads)]

    def rate(work: Callable[[np.ndarray], object]) -> float:
        def loop(share: np.ndarray) -> None:
            for _ in range(repeats):
                work(share)

        with ThreadPoolExecutor(threads) as pool:
            seconds = min(timed(lambda: list(pool.map(loop, shares)))[1] for _ in range(5))
        return size * repeats / seconds

    return max(rate(np.max), rate(lambda share: np.copyto(share[0], share[1])))


def floor(row: dict[str, float], peak: float) -> tuple[float, str]:
    # Below a megabyte, NumPy's own overhead would hide what the caches can do.
    memory = row["bytes"] / bandwidth(max(int(row["bytes"]), 1 << 20))
    return max((memory, "memory"), (row["flops"] / peak, "products"))


def duration(seconds: float) -> str:
    value, unit = (seconds * 1e6, "µs") if seconds < 1e-3 else (seconds * 1e3, "ms")
    return f"{value:.{max(0, 2 - math.floor(math.log10(value)))}f} {unit}"


def speedups(figures: Figures, suffix: str = "") -> dict[str, float]:
    return {name: row[f"xla{suffix}"] / row[f"ferrule{suffix}"] for name, row in figures.items()}


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def workloads_table(best: Figures, as_it_comes: Figures, peak: float) -> str:
    ratios = speedups(best), speedups(as_it_comes), speedups(best, "_compile")
    rows = []
    for name, row in best.items():
        seconds, bound = floor(row, peak)
        rows.append(
            [
                name,
                duration(row["ferrule"]),
                f"{seconds / row['ferrule']:.0%} ({bound})",
                f"{duration(row['xla'])} ({ratios[0][name]:.1f}x)",
                f"{duration(as_it_comes[name]['xla'])} ({ratios[1][name]:.1f}x)",
                duration(row["ferrule_compile"]),
                f"{duration(row['xla_compile'])} ({ratios[2][name]:.0f}x)",
            ]
        )
    run, default, compiling = (f"**{geometric_mean(each.values()):.1f}x**" for each in ratios)
    rows.append(["**geometric mean**", "", "", run, default, "", compiling])
    header = ["Workload", "Ferrule", "Floor's share", "XLA at its best", "XLA as it comes"]
    return table([*header, "Ferrule compiles", "XLA compiles"], rows)


def variety_table(figures: Figures) -> str:
    ratios = speedups(figures)
    rows = [
        [name, duration(row["ferrule"]), duration(row["xla"]), f"{ratios[name]:.1f}x"]
        for name, row in figures.items()
    ]
    rows.append(["**geometric mean**", "", "", f"**{geometric_mean(ratios.values()):.1f}x**"])
    return table(["Program", "Ferrule", "XLA at its best", "Ratio"], rows)


def chart(ratios: dict[str, float]) -> str:
    """Bars on a logarithmic axis, from the line where the two runtimes are level."""
    left, doubling, pitch, top = 190, 90, 22, 40
    doublings = math.ceil(math.log2(max(2, *ratios.values())))
    width, height = left + doubling * doublings + 60, top + pitch * len(ratios) + 30
    parts = [
        f'<rect width="{width}" height="{height}" fill="white"/>',
        '<text x="12" y="22" font-weight="bold">Speed as a multiple of XLA:CPU at its best</text>',
    ]
    for power in range(doublings + 1):
        x = left + doubling * power
        parts.append(f'<path d="M{x} {top - 4}V{height - 26}" stroke="#ddd"/>')
        parts.append(f'<text x="{x}" y="{height - 10}" text-anchor="middle">{2**power}x</text>')
    for index, (name, ratio) in enumerate(sorted(ratios.items(), key=lambda item: -item[1])):
        y, end = top + pitch * index, left + doubling * math.log2(ratio)
        parts.append(f'<text x="12" y="{y + 13}">{html.escape(name)}</text>')
        parts.append(f'<path d="M{left} {y + 8}H{end:.0f}" stroke="#b7410e" stroke-width="15"/>')
        parts.append(f'<text x="{max(left, end) + 6:.0f}" y="{y + 13}">{ratio:.1f}</text>')
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
    return "\n".join([f'{opening} font-family="sans-serif" font-size="13">', *parts, "</svg>\n"])


def machine(peak: float) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{model[1] if model else 'An unnamed processor'}, {DEVICE.num_threads} threads, "
        f"{DEVICE.vector_instructions}; {peak / 1e9:.0f} GFLOP/s of f32 multiply-adds and "
        f"{bandwidth(512 << 20) / 1e9:.0f} GB/s from main memory; jaxlib {version('jaxlib')}."
    )


def memory() -> str:
    ours, xla = (
        measure("workloads", "transformer_train", "--memory", system)["transformer_train"]
        for system in ("ferrule", "xla")
    )
    rows = [["transformer_train", *(f"{row['peak_bytes'] / 1e6:.0f} MB" for row in (ours, xla))]]
    return table(["Workload", "Ferrule", "XLA"], rows)


def main() -> None:
    peak, best = peak_flops(), measure("workloads")
    sections = {
        "machine": machine(peak),
        "workloads": workloads_table(best, measure("workloads", "--default-malloc"), peak),
        "variety": variety_table(measure("variety")),
        "memory": memory(),
    }
    page = (DOCS / "performance.md").read_text()
    for name, text in sections.items():
        before, start, rest = page.partition(f"<!-- {name} -->\n")
        _, end, after = rest.partition(f"<!-- end of {name} -->")
        page = f"{before}{start}{text}\n{end}{after}"
        print(text, end="\n\n")
    (DOCS / "performance.md").write_text(page)
    (DOCS / "performance.svg").write_text(chart(speedups(best)))


if __name__ == "__main__":
    main()
