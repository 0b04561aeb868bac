"""Give the fetchers a cache of test data, in the doctests too, and no network."""

import runpy
from pathlib import Path

import pytest

offline = runpy.run_path(str(Path(__file__).parent / "tests" / "offline.py"))


@pytest.fixture(scope="session", autouse=True)
def cache_is_filled(tmp_path_factory):
    return offline["use_test_data"](tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _skip_doctests_that_fetch(request, cache_is_filled):
    if isinstance(request.node, pytest.DoctestItem) and not cache_is_filled:
        code = "".join(example.source for example in request.node.dtest.examples)
        if offline["CALLS_A_FETCHER"].search(code):
            pytest.skip("ROFL_SK_TEST_DATA does not name the folder of real data")
