import inspect
import re
import runpy
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import rofl_sk
from rofl_sk._optional import import_optional

SUBPACKAGES = [
    "baselines",
    "benchmark",
    "datasets",
    "flow",
    "gsm",
    "metrics",
    "plotting",
    "readouts",
    "vae",
]


def public_objects():
    for package in SUBPACKAGES:
        module = import_module(f"rofl_sk.{package}")
        for name in module.__all__:
            yield f"{package}.{name}", getattr(module, name)


def describe(name, function):
    signature = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return re.sub(r" at 0x\w+", "", f"{name}{inspect.Signature(bare)}")


def signatures():
    for name, value in public_objects():
        yield describe(name, value)
        for attribute, method in inspect.getmembers(value, inspect.isroutine):
            ours = (getattr(method, "__module__", None) or "").startswith("rofl_sk")
            if ours and not attribute.startswith("_"):
                yield describe(f"{name}.{attribute}", method)


def test_public_signatures_are_pinned():
    """A released name or argument stays. `python tests/test_package.py` lists them."""
    pinned = Path(__file__).with_name("signatures.txt").read_text().splitlines()
    assert list(signatures()) == pinned


def test_every_public_name_has_an_example():
    assert [
        name for name, value in public_objects() if ">>>" not in value.__doc__
    ] == []


def test_the_main_classes_are_at_the_top_level():
    assert [
        getattr(rofl_sk, name).__name__ for name in rofl_sk.__all__
    ] == rofl_sk.__all__
    with pytest.raises(AttributeError, match="no attribute 'missing'"):
        rofl_sk.missing  # noqa: B018


def test_only_the_vae_loads_torch_and_nothing_loads_matplotlib():
    light = ", ".join(f"rofl_sk.{name}" for name in SUBPACKAGES if name != "vae")
    script = f"import sys, {light}; print({{'torch', 'matplotlib'}} & set(sys.modules))"
    assert (
        subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
    )


def test_a_missing_extra_names_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pynwb", None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install .*\[nwb\]"):
        import_optional("pynwb", "nwb")


@pytest.mark.parametrize(
    "example",
    sorted((Path(__file__).parents[1] / "examples").glob("*.py")),
    ids=lambda path: path.stem,
)
def test_an_example_without_its_extra_names_the_command(example, monkeypatch):
    for module in "av", "cv2", "matplotlib", "pynwb", "skimage":
        monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(SystemExit, match=r"pip install .*\[examples\]"):
        runpy.run_path(str(example))


if __name__ == "__main__":
    print(*signatures(), sep="\n")
