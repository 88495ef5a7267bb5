"""One entry of `Report.findings`."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from imperative.core.errors import Location

_MOST_SHOWN = 3


@dataclass(frozen=True)
class Finding:
    """A probable mistake: its `kind`, the `paths` of the layers or parameters that it concerns,
    what the `problem` is, the `location` in the user's code, and how to `fix` it."""

    kind: str
    paths: tuple[str, ...]
    problem: str
    location: Location | None
    fix: str

    def __str__(self) -> str:
        shown, hidden = ", ".join(self.paths[:_MOST_SHOWN]), len(self.paths) - _MOST_SHOWN
        rows = [f"{self.kind}: {shown}{f' and {hidden} more' if hidden > 0 else ''}"]
        rows += [f"cause {self.problem}"]
        rows += [f"from  {self.location.quoted()}"] if self.location else []
        return f"\n{'':10}".join([*rows, f"fix   {self.fix}"])  # under the report's first column


def merged(findings: Iterable[Finding]) -> list[Finding]:
    """Join those that differ only in their paths, such as one line's in every block of a model."""
    groups: dict[Finding, dict[str, None]] = {}
    for finding in findings:
        groups.setdefault(replace(finding, paths=()), {}).update(dict.fromkeys(finding.paths))
    return [replace(finding, paths=tuple(paths)) for finding, paths in groups.items()]
