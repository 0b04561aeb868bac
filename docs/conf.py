"""Sphinx settings. Build with ``make docs``."""

import pkgutil
import re
import runpy
import tempfile
from pathlib import Path

from sphinx.util import logging

import rofl_sk

root = Path(__file__).parents[1]
offline = runpy.run_path(str(root / "tests" / "offline.py"))
cache = tempfile.TemporaryDirectory()
cache_is_filled = offline["use_test_data"](cache.name)
examples_to_run = [
    re.escape(path.name)
    for path in sorted(root.glob("examples/plot_*.py"))
    if cache_is_filled or not offline["CALLS_A_FETCHER"].search(path.read_text("utf-8"))
]

project = "rofl-sk"
release = rofl_sk.__version__

extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "numpydoc",
    "sphinx_gallery.gen_gallery",
]
templates_path = ["_templates"]
exclude_patterns = ["_build", "_templates"]
default_role = "literal"

html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False

autodoc_typehints = "none"
numpydoc_show_class_members = False

sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "auto_examples",
    "filename_pattern": "|".join(examples_to_run),  # the others are only shown
    "ignore_pattern": r"demo\.py",  # it trains for minutes; `make demo` runs it
    "within_subsection_order": "FileNameSortKey",
    "capture_repr": (),
    "download_all_examples": False,
    "write_computation_times": False,
}


def skip_foreign_methods(app, what, name, obj, skip, options):
    """Hide methods whose text links into scikit-learn's or torch's own manual."""
    routing = re.fullmatch(r"set_\w+_request|get_metadata_routing", name)
    from_torch = str(getattr(obj, "__module__", "")).startswith("torch")
    return True if routing or from_torch else None


def escape_fitted_names(app, what, name, obj, options, lines):
    """Keep a shape such as ``(n_features_in_,)`` from being read as a link."""
    for i, line in enumerate(lines):
        field, colon, kind = line.partition(" : ")
        if colon and "`" not in kind and field.lstrip().startswith(("**", ":obj:")):
            lines[i] = field + colon + re.sub(r"_\b", r"\\_", kind)


def check_api_is_whole(app, env):
    """Warn of a public name that api.rst lists under none of its subpackages."""
    listed = {name.rpartition(".")[2] for name, *_ in env.domains["py"].get_objects()}
    for module in pkgutil.iter_modules(rofl_sk.__path__, "rofl_sk."):
        if module.ispkg and "._" not in module.name:
            for name in sorted({*pkgutil.resolve_name(module.name).__all__} - listed):
                logging.getLogger(__name__).warning(f"Add {name} to docs/api.rst.")


def setup(app):
    app.connect("env-check-consistency", check_api_is_whole)
    app.connect("autodoc-process-docstring", escape_fitted_names, priority=900)
    app.connect("autodoc-skip-member", skip_foreign_methods)
