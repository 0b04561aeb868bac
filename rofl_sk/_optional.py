"""Imports of optional dependencies."""

from importlib import import_module
from types import ModuleType


def import_optional(module: str, extra: str) -> ModuleType:
    """Import `module`, or name the command that installs its `extra`."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        raise ModuleNotFoundError(
            f'This needs {package}. Install it with: pip install "rofl-sk[{extra}]"',
            name=error.name,
        ) from (None if error.name in (package, module) else error)
