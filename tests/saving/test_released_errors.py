"""Errors, warnings and printed programs read as they did, and point at the same user's line."""

import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[1] / "saved" / "lib"))
from released import RELEASES, SAVED, transcripts

CORRECTED = {
    source: text
    for name in ("corrected-errors.txt", "corrected-programs.txt")
    for source, text in transcripts.parse((SAVED / name).read_text())
}


def cases(name):
    return [
        pytest.param(source, recorded, id=f"{release.name}/{i}-{source.splitlines()[-1].strip()}")
        for release in RELEASES
        for i, (source, recorded) in enumerate(transcripts.parse((release / name).read_text()))
    ]


@pytest.mark.parametrize(("source", "recorded"), cases("errors.txt"))
def test_a_bad_call(source, recorded):
    assert transcripts.outcome(source) == CORRECTED.get(source, recorded)


@pytest.mark.parametrize(("source", "recorded"), cases("programs.txt"))
def test_a_printed_program(source, recorded):
    assert transcripts.outcome(source) == CORRECTED.get(source, recorded)
