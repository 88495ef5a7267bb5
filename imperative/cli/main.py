"""Reading the command line."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from imperative._version import __version__
from imperative.cli import convert, demo, doctor, warmup
from imperative.cli.ahead import compiling_ahead
from imperative.cli.check import check_script
from imperative.cli.run import run_script
from imperative.distributed import get_rank

_INTERRUPTED = 130


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, got {text!r}")
    return int(text)


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"expected NAME=SIZES, as in x=1,3,224,224, got {text!r}")
    return name, tuple(map(_positive, sizes.split(",")))


def _add_convert(commands: Any) -> None:
    about = "write a saved model in our format or ONNX, and check it on made-up inputs"
    add = commands.add_parser("convert", help=about, description=about).add_argument
    add("model", type=Path, metavar="MODEL", help="a folder, a prefix or a program's file")
    add("out", type=Path, metavar="OUT", help="NAME.onnx, or else a prefix for our format")
    add("--params", type=Path, metavar="FILE", help="the weights, if their name is unusual")
    add(
        "--shape",
        type=_shape,
        action="append",
        default=[],
        metavar="NAME=SIZES",
        help="an input's shape for the check, as in x=1,3,224,224; open sizes stay open",
    )
    add("--opset", type=_positive, default=17, metavar="N", help="for ONNX (default: 17)")
    add(
        "--tolerance",
        type=float,
        default=convert.TOLERANCE,
        metavar="X",
        help="as a share of each output's largest magnitude (default: %(default)g)",
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="imperative", description="Deep learning in Python, with Paddle's API."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    about = "train a small convolutional network on Fashion-MNIST"
    train = commands.add_parser("demo", help=about, description=about)
    train.add_argument(
        "--data",
        type=Path,
        default=demo.SAMPLE,
        metavar="DIR",
        help="a folder with the four IDX files (default: 5,000 images that come with the package)",
    )
    train.add_argument("--epochs", type=_positive, default=3, metavar="N", help="default: 3")
    train.add_argument("--amp", action="store_true", help="train with bfloat16 products")

    about = "run a script as `python SCRIPT` would, with `paddle` meaning this package"
    run = commands.add_parser("run", help=about, description=about)
    run.add_argument(
        "--check",
        action="store_true",
        help="run nothing, and list what would stop the script",
    )
    run.add_argument("script", metavar="SCRIPT")
    run.add_argument("args", nargs=argparse.REMAINDER, default=[], metavar="ARGS")

    _add_convert(commands)

    about = "show versions and devices, and compare some GPU kernels with the CPU's"
    commands.add_parser("doctor", help=about, description=about)

    about = "compile the CPU's kernels ahead of time, as for a container image"
    ahead = commands.add_parser("warmup", help=about, description=about)
    ahead.add_argument("--float64", action="store_true", help="also for float64, not only float32")
    return parser


def _demo(folder: Path, epochs: int, amp: bool) -> int:
    try:
        os.environ.setdefault("IMPERATIVE_SHOW_COMPILATION", "0" if get_rank() else "1")
        train_set, test_set = demo.load(folder)
    except (ImportError, OSError, RuntimeError, ValueError) as error:
        sys.exit(f"imperative demo: {error}")
    try:
        with compiling_ahead():
            demo.main(train_set, test_set, epochs, amp)
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    # All that follows a script is the script's own, even a "--" that argparse would drop.
    if words[:1] == ["run"] and words[1:] and not words[1].startswith("-"):
        return run_script(words[1], words[2:])
    options = _parser().parse_args(words)
    if options.command == "run":
        return (
            check_script(options.script)
            if options.check
            else run_script(options.script, options.args)
        )
    if options.command == "convert":
        paths = options.model, options.out, options.params
        return convert.main(*paths, dict(options.shape), options.opset, options.tolerance)
    if options.command == "doctor":
        return doctor.main()
    if options.command == "warmup":
        return warmup.main(["float32", "float64"] if options.float64 else ["float32"])
    return _demo(options.data, options.epochs, options.amp)
