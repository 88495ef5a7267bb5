"""Time inference, matmul, threads and batch sizes beside rivals, and print a Markdown table."""

import argparse

from rounds import Contestant, add_options, race, ratios, with_spread

EAGER = Contestant("imperative resnet20")

# What is timed, and its rivals, of which the fastest counts.
COMPARISONS = {
    "ResNet-18 inference, `to_static` against onnxruntime": (
        Contestant("imperative resnet18_infer --compiled"),
        [Contestant("onnxruntime resnet18_infer")],
    ),
    "Matmul at 1024 against NumPy": (Contestant("imperative matmul"), [Contestant("numpy matmul")]),
    "ResNet-20, 2 threads against 1": (EAGER._replace(threads=2), [EAGER._replace(threads=1)]),
    "ResNet-20 against 10 times its batch": (
        EAGER,
        [Contestant("imperative resnet20 --batches 10")],
    ),
    "The demo against 10 times its batch": (
        Contestant("imperative convnet"),
        [Contestant("imperative convnet --batches 10")],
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
