"""Score any set of models in one call, beside plain controls."""

from rofl_sk.benchmark._causes import score_on_causes
from rofl_sk.benchmark._tasks import load_task

__all__ = ["load_task", "score_on_causes"]
