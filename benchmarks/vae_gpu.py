"""Another name for `python -m training.published`."""

import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])
    runpy.run_module("training.published", run_name="__main__", alter_sys=True)
