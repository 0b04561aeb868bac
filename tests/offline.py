"""Keep the tests and the manual off the network. Both call `use_test_data` first."""

import os
import re
import shutil
from pathlib import Path

from rofl_sk.datasets import _downloads

CALLS_A_FETCHER = re.compile(r"\bfetch_(osborne_mt|crcns_stc1|osie)\(")
COPIES = {
    "osborne_mt/MTneurons8.Rdata": "originals/MTneurons8.Rdata",
    "crcns_stc1/MSTd.mat": "mstd_stc1/MSTd.mat",
    "osie/eye/fixations.mat": "originals/osie_fixations.mat",
} | {
    f"osie/stimuli/{number}.jpg": f"fixations_osie/images/{number}.jpg"
    for number in range(1001, 1061)
}
"""Where each file of the fetchers' cache lies in the test data."""


def use_test_data(cache):
    """Turn downloads off, and fill the fetchers' `cache` if there are test data.

    Return whether there are.
    """
    _downloads.SERVER = "offline:"  # pooch knows no such protocol
    os.environ["ROFL_SK_DATA"] = str(cache)
    data = os.environ.get("ROFL_SK_TEST_DATA")
    if not data:
        return False
    for name, copy in COPIES.items():
        if Path(data, copy).exists():  # else only what needs this file fails
            Path(cache, name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(Path(data, copy), Path(cache, name))
    return True
