"""Check and time everything on a card within 8 minutes, and write a report for the docs.

Each stage is a command with a time budget, and what one leaves over goes to the next. The report is
rewritten after each, so a stage that fails, hangs or is interrupted loses nothing of the others.
"""

import argparse
import contextlib
import importlib.util
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
GRACE = 4  # seconds of its budget in which a stage that is interrupted can sum up
SANITIZERS = "memcheck", "racecheck"
DOCTOR = sys.executable, "-m", "imperative", "doctor"


class Stage(NamedTuple):
    title: str
    share: float  # of the time
    command: Callable[[float], Sequence]  # given its seconds. An empty one is skipped.
    prints_table: bool = False


class Outcome(NamedTuple):
    verdict: str
    seconds: float
    output: str


def table(name, options):
    """Its compiling gets two thirds of the time, and the rest is for measuring."""
    script = [sys.executable, ROOT / "benchmarks/gpu.py", name, f"--jobs={options.jobs}"]
    if options.rehearse:
        script += "--rehearse", "--only=matmul|to 64, 3x3|mlp"
    return lambda seconds: [*script, f"--patience={seconds * 2 / 3}"]


def tests(options):
    """Those that ask for a card get one, and all else is on the CPU."""
    command = ["env", "IMPERATIVE_DEVICE=cpu", sys.executable, "-m", "pytest", "-q", "--tb=short"]
    command.append("--continue-on-collection-errors")
    if options.rehearse:
        return [*command, "-k", "card0 and doctor", "tests/engine/test_devices.py"]
    workers = ["-n", options.jobs, "--dist=worksteal"] if importlib.util.find_spec("xdist") else []
    return [*command, "-k", "card0", *workers]


def sanitized(tool):
    """The doctor's trials: products, convolution, reductions and formulas, with their gradients."""
    if program := shutil.which("compute-sanitizer"):
        # Probing the driver gives errors that are expected. Our own calls are all checked.
        return [program, f"--tool={tool}", "--error-exitcode=1", "--report-api-errors=no", *DOCTOR]
    return []


def stages(options):
    """The tests come first, since they compile most kernels, and do so on every core."""
    return {
        "tests": Stage("Tests", 160, lambda _: tests(options)),
        "doctor": Stage("Doctor", 25, lambda _: DOCTOR),
        "kernels": Stage("Kernels", 40, table("kernels", options), prints_table=True),
        "mixed": Stage("Mixed precision", 50, table("mixed", options), prints_table=True),
        "eager": Stage("Eager steps", 60, table("eager", options), prints_table=True),
        "compiled": Stage("Compiled steps", 95, table("compiled", options), prints_table=True),
        **{
            tool: Stage(f"compute-sanitizer: {tool}", 20, lambda _, tool=tool: sanitized(tool))
            for tool in SANITIZERS
        },
    }


def signal_group(process, number):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, number)


def run(command, seconds, stem):
    """Its output goes to files, and none of its processes outlives it."""
    if not command:
        return Outcome("skipped: not installed", 0, "")
    start, output = time.monotonic(), stem.with_suffix(".out")
    with output.open("w") as stdout, stem.with_suffix(".err").open("w") as stderr:
        settings = {"stdout": stdout, "stderr": stderr, "cwd": ROOT, "start_new_session": True}
        process = subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, **settings)
    try:
        status = process.wait(max(seconds - GRACE, 0))
        verdict = f"failed with status {status}" if status else "passed"
    except subprocess.TimeoutExpired:
        verdict = "out of time"
        signal_group(process, signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(GRACE)
    finally:
        signal_group(process, signal.SIGKILL)
        process.wait()
    return Outcome(verdict, time.monotonic() - start, output.read_text(errors="replace").strip())


def heading(outcomes):
    """The card's name is in the doctor's output."""
    named = re.search(r"(?m)^gpu:0 +([^,]+),", "\n".join(each.output for each in outcomes.values()))
    title = f"# {named[1] if named else 'No card'}"
    if importlib.util.find_spec("torch"):
        return f"{title}, beside PyTorch {metadata.version('torch')}"
    return title


def report(outcomes):
    lines = [heading(outcomes), "", "| Stage | Result | Seconds |", "|---|---|---|"]
    for stage, (verdict, seconds, _) in outcomes.items():
        lines.append(f"| {stage.title} | {verdict} | {seconds:.0f} |")
    for stage, (_, _, output) in outcomes.items():
        if output:
            body = [output] if stage.prints_table else ["```", *output.splitlines()[-40:], "```"]
            lines += "", f"## {stage.title}", "", *body
    return "\n".join(lines) + "\n"


def run_all(chosen, seconds, folder):
    """Whether all went well."""
    deadline, outcomes = time.monotonic(), {}
    for name, stage in chosen.items():
        deadline += seconds * stage.share / sum(each.share for each in chosen.values())
        budget = deadline - time.monotonic()
        print(f"{stage.title}, within {budget:.0f} s: ", end="", flush=True)
        outcomes[stage] = run(stage.command(budget - GRACE), budget, folder / name)
        print(outcomes[stage].verdict, flush=True)
        (folder / "report.md").write_text(report(outcomes))
    return all(each.verdict.startswith(("passed", "skipped")) for each in outcomes.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", help="default: all. The doctor always runs.")
    parser.add_argument("--out", type=Path, default=ROOT / "build/card", help="for report and logs")
    parser.add_argument("--seconds", type=float, default=470, help="for everything")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes at once")
    parser.add_argument(
        "--rehearse", action="store_true", help="a little of each stage, on the stand-in driver"
    )
    options = parser.parse_args()
    known = stages(options)
    if unknown := set(options.stages) - set(known):
        parser.error(f"no stage {', '.join(unknown)}; choose from {', '.join(known)}")
    wanted = {"doctor", *(options.stages or known)} - set(SANITIZERS if options.rehearse else ())
    paths = ROOT, options.rehearse and ROOT / "tests/stand_in", os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = os.pathsep.join(map(str, filter(None, paths)))
    os.environ |= {"IMPERATIVE_DEVICE": "gpu", "PYTHONUNBUFFERED": "1"}
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it ends the stage too
    options.out.mkdir(parents=True, exist_ok=True)
    chosen = {name: stage for name, stage in known.items() if name in wanted}
    is_well = run_all(chosen, options.seconds, options.out.resolve())
    print(f"\n{(options.out / 'report.md').read_text()}\nThis and the logs are in {options.out}.")
    return not is_well


if __name__ == "__main__":
    sys.exit(main())
