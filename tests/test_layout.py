"""The rules of this folder."""

import ast
import collections

from support.helpers import TESTS
from support.op_table import CASES, FAMILIES


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                yield from f"{getattr(node, 'module', '')}.{alias.name}".split(".")


def test_no_test_module_is_imported():
    """What two of them share belongs in `support`."""
    modules = {path.stem for path in TESTS.rglob("test_*.py")} | {"conftest"}
    found = {path: modules.intersection(imported_names(path)) for path in TESTS.rglob("*.py")}
    assert {path: names for path, names in found.items() if names} == {}


def test_every_file_of_cases_is_in_the_op_table_and_no_row_shares_its_name():
    for family in FAMILIES:
        assert {"CASES", "DRAWS", "INTEGER_CASES"} & vars(family).keys(), family.__name__
    counts = collections.Counter(case.id for case in CASES)
    assert [name for name, count in counts.items() if count > 1] == []
