"""Time whole steps beside PyTorch, and print a Markdown table.

PyTorch runs in both memory formats, each with and without settings that stop malloc from returning
memory to the system, and is credited with whichever has the lowest median over the rounds.
With --compiled, it also does all that under torch.compile, which needs a C++ compiler.
With --bf16, both run under autocast to bfloat16. The FMA peak is still that of float32.
"""

import argparse
import math
import statistics
from pathlib import Path
from typing import NamedTuple

from contestant import make_step
from peak import peak_gflops
from rounds import Contestant, Result, add_options, race, ratios, torch_configurations, with_spread
from workloads import MODELS, WORKLOADS

from imperative.core import instrumentation
from kernels_cpu import precision
from kernels_cpu.runtime import simd, threads


class Row(NamedTuple):
    own: Result
    configuration: str  # the peer's
    peer: Result

    @property
    def speed_ups(self):
        return ratios(self.peer, self.own)


def measure(workload, options):
    flags = " --compiled" * options.compiled + " --bf16" * options.bf16
    own = Contestant(f"imperative {workload}{flags}", options.threads)
    peers = torch_configurations(workload, options.threads, options.compiled, options.bf16)
    return Row(*race(own, peers, options.rounds, options.seconds))


def flops_of(workload):
    """Of a step's convolutions and matrix products, by their definitions."""
    counts = []

    def count(op, arrays, origin, run):
        out = run()
        if op.kernel == "matmul":
            counts.append(out.size * arrays[0].shape[-1])
        elif op.kernel.startswith(("conv2d", "conv3d")):
            (x, y, *_), which = arrays, op.kernel[len("conv2d") :]
            pixels, weight = {"": (out, y), "_input_grad": (x, y)}.get(which, (y, out))
            counts.append(pixels.size * math.prod(weight.shape[1:]))
        return out

    step = make_step("imperative", workload)
    instrumentation.op_hooks.append(count)
    step()
    instrumentation.op_hooks.remove(count)
    return 2 * sum(counts)


def line(workload, row, peak):
    flops = flops_of(workload)
    cells = [
        workload,
        "x".join(map(str, WORKLOADS[workload].input_shape)),
        f"{row.own.ms:.1f}",
        f"{row.peer.ms:.1f} ({row.configuration})",
        with_spread(row.speed_ups),
        f"{flops / row.own.ms / 1e6 / peak:.0%}" if flops else "",
        f"{row.own.megabytes:.0f} / {row.peer.megabytes:.0f}",
    ]
    return f"| {' | '.join(cells)} |"


def draw(rows, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 0.32 * len(rows) + 0.8), layout="constrained")
    axes = figure.subplots()
    for name, row in rows.items():
        low, middle, high = statistics.quantiles(row.speed_ups, method="inclusive")
        axes.barh(name, middle, xerr=[[middle - low], [high - middle]], color="#2b6cb0")
        axes.text(0.02, name, f"{middle:.2f}", color="white", verticalalignment="center")
    axes.axvline(1, color="black", linewidth=1, linestyle="--")
    axes.set_xlabel("Speed relative to PyTorch at its best")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", default=[*MODELS], help=f"default: {' '.join(MODELS)}"
    )
    parser.add_argument("--compiled", action="store_true", help="our whole step under to_static")
    parser.add_argument("--bf16", action="store_true", help="both under autocast to bfloat16")
    parser.add_argument("--threads", type=int, default=threads.COUNT)
    parser.add_argument("--chart", type=Path, metavar="PNG", help="also draw the speed-ups")
    add_options(parser)
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"no workload {', '.join(unknown)}; choose from {', '.join(WORKLOADS)}")
    if not 1 <= options.threads <= threads.COUNT:
        parser.error(f"--threads must be from 1 to {threads.COUNT} here")
    peak, rows = peak_gflops(options.threads), {}
    print(f"{options.threads} threads, {simd.LANES} lanes, FMA peak {peak:.0f} GFLOP/s\n")
    if options.bf16:
        print(f"Our bfloat16 products: {precision.describe()}\n")
    print("| Workload | Input | imperative, ms | PyTorch, ms | Speed-up | Of FMA peak | Peak MB |")
    print("|---|---|---|---|---|---|---|")
    for workload in options.workloads:
        rows[workload] = measure(workload, options)
        print(line(workload, rows[workload], peak), flush=True)
    if rows.keys() >= MODELS.keys():
        mean = statistics.geometric_mean(statistics.median(rows[w].speed_ups) for w in MODELS)
        print(f"\nGeometric mean of the {len(MODELS)} models: {mean:.2f}")
    if options.chart:
        draw(rows, options.chart)


if __name__ == "__main__":
    main()
