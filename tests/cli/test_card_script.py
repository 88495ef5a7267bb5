"""`benchmarks/card.py`, which has to work the first time that it meets a card."""

import os
import re
import runpy
import sys
import types

import pytest
from support.helpers import ROOT, python

SCRIPT = ROOT / "benchmarks/card.py"

HANGS = """
import subprocess, sys, time
child = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(600)"])
print("| half a table |", flush=True)
time.sleep(600)
"""


@pytest.mark.slow
def test_a_stage_that_fails_or_hangs_costs_no_other_its_results(tmp_path):
    card = types.SimpleNamespace(**runpy.run_path(SCRIPT))
    os.mkfifo(lifeline := tmp_path / "lifeline")  # it ends when all that write to it have
    reader = os.open(lifeline, os.O_RDONLY | os.O_NONBLOCK)
    holds_it = f"import os; os.dup2(os.open({str(lifeline)!r}, os.O_WRONLY), 2)"

    def stage(title, source, share=100, **options):
        return card.Stage(title, share, lambda _: [sys.executable, "-S", "-c", source], **options)

    stages = {
        "hangs": stage("Hangs", holds_it + HANGS, card.GRACE + 3, prints_table=True),
        "fails": stage("Fails", "print('so far'); raise SystemExit(3)"),
        "absent": card.Stage("Absent", 1, lambda _: []),
        "works": stage("Works", "print('gpu:0      Big card, compute capability 9.0')"),
    }
    assert not card.run_all(stages, sum(each.share for each in stages.values()), tmp_path)
    report = (tmp_path / "report.md").read_text()
    verdicts = re.findall(r"(?m)^\| \w+ \| (.*) \| \d+ \|$", report)
    assert verdicts == ["out of time", "failed with status 3", "skipped: not installed", "passed"]
    assert report.startswith("# Big card")
    assert "## Hangs\n\n| half a table |\n\n## Fails\n\n```\nso far\n```\n" in report
    os.set_blocking(reader, True)
    with os.fdopen(reader) as errors:
        assert "KeyboardInterrupt" in errors.read()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_rehearsal_on_the_stand_in_driver(tmp_path):
    python(SCRIPT, "compiled", "--rehearse", "--seconds=4000", f"--out={tmp_path}")
    report = (tmp_path / "report.md").read_text()
    assert report.startswith("# Stand-in card 0")
    assert report.count("agrees with the CPU") == 5
    assert re.search(r"(?m)^\| mlp, batch 2[^|]* \| \d+\.\d+ \|", report)
