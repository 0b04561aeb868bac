"""Print the oldest versions that pyproject.toml allows, as constraints for pip.

With --conda, print those of Python and torch, as micromamba's arguments.
"""

import re
import sys
import tomllib
from itertools import chain
from pathlib import Path


def floor(requirement):
    """Return the name and the least version in such as "h5py>=3.11,<4"."""
    found = re.match(r"([\w.-]*)>=([\w.]+)", requirement)
    if not found:
        raise SystemExit(f"{requirement!r} must begin as 'name>=version' does.")
    return found.groups()


def main():
    text = (Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8")
    project = tomllib.loads(text)["project"]
    listed = chain(project["dependencies"], *project["optional-dependencies"].values())
    floors = dict(map(floor, listed))
    if "--conda" in sys.argv:
        _, python = floor(project["requires-python"])
        print(f"python={python} pytorch-cpu=={floors['torch']}")
    else:
        print(*(f"{name}=={version}" for name, version in floors.items()), sep="\n")


if __name__ == "__main__":
    main()
