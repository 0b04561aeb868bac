"""What pip makes of the package's requirements."""

import subprocess
import sys
import tomllib
from importlib import metadata
from itertools import chain
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]


def brought_by(requirements):
    """The names of all that these requirements install, going by installed metadata."""
    seen, waiting = set(), [Requirement(text) for text in requirements]
    while waiting:
        wanted = waiting.pop()
        if wanted in seen:
            continue
        seen.add(wanted)
        found = next(iter(metadata.distributions(name=wanted.name)), None)
        if not (found and wanted.specifier.contains(found.version, prereleases=True)):
            pytest.skip(f"{wanted} is not installed")
        waiting += [
            need
            for need in map(Requirement, found.requires or [])
            if not need.marker
            or any(need.marker.evaluate({"extra": e}) for e in wanted.extras or [""])
        ]
    return {canonicalize_name(wanted.name) for wanted in seen}


def test_the_examples_extra_holds_all_the_others():
    assert set(chain(*EXTRAS.values())) == set(EXTRAS["examples"])


@pytest.mark.parametrize("extra", EXTRAS)
def test_no_extra_brings_any_opencv_but_the_headless_one(extra):
    """So no combination brings two, which overwrite each other, or needs a display."""
    names = brought_by(PROJECT["dependencies"] + EXTRAS[extra])
    needs_cv2 = extra in ("video", "motion-energy", "examples")
    expected = ["opencv-python-headless"] if needs_cv2 else []
    assert [name for name in names if "opencv" in name] == expected


def test_the_oldest_environment_pins_every_requirement_to_its_floor():
    output = subprocess.check_output(
        [sys.executable, ROOT / ".ci/floors.py"], text=True
    )
    expected = {
        f"{need.name}=={limit.version}"
        for need in map(Requirement, PROJECT["dependencies"] + EXTRAS["examples"])
        for limit in need.specifier
        if limit.operator == ">="
    }
    assert sorted(output.split()) == sorted(expected)
