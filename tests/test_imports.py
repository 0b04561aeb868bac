"""The direction of imports between subpackages, as CONTRIBUTING.md describes it."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

import rofl_sk

ROOT = Path(rofl_sk.__file__).parent
MAY_IMPORT = {
    "flow": set(),
    "gsm": set(),
    "readouts": set(),
    "vae": set(),
    "baselines": set(),
    "datasets": {"flow"},
    "metrics": {"readouts"},
    "benchmark": {"baselines", "datasets", "flow", "gsm", "metrics"},
    "plotting": {"flow", "gsm", "metrics"},
}


def imported_names(path):
    """Yield each imported name in parts, and whether it is only for annotations."""
    tree = ast.parse(path.read_text(encoding="utf-8"))
    package = ".".join(path.relative_to(ROOT.parent).parts[:-1])
    for_types = {
        inner
        for node in ast.walk(tree)
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
        for inner in node.body
    }
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = ""
            if isinstance(node, ast.ImportFrom):
                relative = "." * node.level + (node.module or "")
                prefix = resolve_name(relative, package) + "."
            for alias in node.names:
                yield (prefix + alias.name).split("."), node in for_types


@pytest.fixture(scope="module")
def crossings():
    """List (importer, name, for_types) for each import from another subpackage."""
    found = []
    for path in ROOT.rglob("*.py"):
        own = path.relative_to(ROOT).parts[0]
        for (top, *name), for_types in imported_names(path):
            if top == "rofl_sk" and name and name[0] in MAY_IMPORT.keys() - {own}:
                found.append((path.relative_to(ROOT), name, for_types))
    assert found
    return found


def test_every_subpackage_has_a_rule():
    assert {p.parent.name for p in ROOT.glob("[a-z]*/__init__.py")} == set(MAY_IMPORT)


def test_no_module_imports_what_is_private_to_another_subpackage(crossings):
    assert [
        f"{path}: {'.'.join(name)}"
        for path, name, _ in crossings
        if any(part.startswith("_") for part in name)
    ] == []


def test_imports_run_one_way(crossings):
    """The shared private modules are in no rule, so they may import no subpackage."""
    assert [
        f"{path}: {'.'.join(name)}"
        for path, name, for_types in crossings
        if not for_types and name[0] not in MAY_IMPORT.get(path.parts[0], ())
    ] == []
