"""Reading the command line."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from imperative._version import __version__
from imperative.cli import demo, doctor, warmup
from imperative.cli.ahead import compiling_ahead
from imperative.cli.check import check_script
from imperative.cli.run import run_script
from imperative.distributed import get_rank

_INTERRUPTED = 130


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, got {text!r}")
    return int(text)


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
        help="run nothing, and list Python 2 syntax and Paddle names that are not offered",
    )
    run.add_argument("script", metavar="SCRIPT")
    run.add_argument("args", nargs=argparse.REMAINDER, default=[], metavar="ARGS")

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
    if options.command == "doctor":
        return doctor.main()
    if options.command == "warmup":
        return warmup.main(["float32", "float64"] if options.float64 else ["float32"])
    return _demo(options.data, options.epochs, options.amp)
