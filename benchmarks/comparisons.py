"""Time programs, matmul, threads and batch sizes, each beside its rival. Prints a Markdown table.

torch.compile needs a C++ compiler.
"""

import argparse

from rounds import Contestant, add_options, race, ratios, torch_configurations, with_spread

STATIC = Contestant("imperative resnet20 --static")
EAGER = Contestant("imperative resnet20")
COMPILED = torch_configurations("resnet20 --static")

# What is timed, and its rivals, of which the fastest counts.
COMPARISONS = {
    "ResNet-20, `to_static` against eager": (STATIC, [EAGER]),
    "ResNet-20, `to_static` against `torch.compile`": (
        STATIC,
        [each for each in COMPILED.values() if each.keeps_memory],
    ),
    "ResNet-18 inference, `to_static` against onnxruntime": (
        Contestant("imperative resnet18-inference --static"),
        [Contestant("onnxruntime resnet18-inference")],
    ),
    "Matmul at 1024 against NumPy": (Contestant("imperative matmul"), [Contestant("numpy matmul")]),
    "ResNet-20, 2 threads against 1": (EAGER._replace(threads=2), [EAGER._replace(threads=1)]),
    "ResNet-20 against 10 times its batch": (
        EAGER,
        [Contestant("imperative resnet20 --batches 10")],
    ),
    "The demo against 10 times its batch": (
        Contestant("imperative demo"),
        [Contestant("imperative demo --batches 10")],
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="TEXT", help="rows whose titles have it")
    add_options(parser)
    options = parser.parse_args()
    print("| Comparison | ms | Rival, ms | Speed-up | Peak MB |\n|---|---|---|---|---|")
    for title, (subject, rivals) in COMPARISONS.items():
        if options.only in title:
            own, _, rival = race(subject, dict(enumerate(rivals)), options.rounds, options.seconds)
            times = f"{own.ms:.1f} | {rival.ms:.1f} | {with_spread(ratios(rival, own))}"
            print(
                f"| {title} | {times} | {own.megabytes:.0f} / {rival.megabytes:.0f} |", flush=True
            )


if __name__ == "__main__":
    main()
