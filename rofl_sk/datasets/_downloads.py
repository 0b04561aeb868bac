"""Where the published files are, and the cache that keeps them."""

import hashlib
import os
from pathlib import Path

from rofl_sk._optional import import_optional
from rofl_sk._paths import PathLike, as_path
from rofl_sk.datasets._checksums import CHECKSUMS

SERVER = "https://raw.githubusercontent.com"
FOLDERS = {
    "osborne_mt": "StefanoAllesina/BSD-QBio2/"
    "a5b05bac94873db9549a1b599cf1ae8d4143e63d/workshops/osborne/Data",
    "crcns_stc1": "kingsEffy/heading-deviation-check/"
    "058a462e2967627eccb13b278d65ddf55119e87e",
    "osie": "NUS-VIP/predicting-human-gaze-beyond-pixels/"
    "4a467890fcb40a2fec04cdded552760942bac7a4/data",
}
"""Each data set's repository, commit and folder."""


def address(name: str) -> str:
    """Return the address of the file `name`, which is its data set and its path."""
    data_set, _, path = name.partition("/")
    return f"{SERVER}/{FOLDERS[data_set]}/{path}"


def _is_sound(path: Path, checksum: str) -> bool:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == checksum


def cached_file(name: str, data_home: PathLike | None, may_download: bool) -> Path:
    """Return the path of the file `name` in the cache, once it matches its checksum."""
    if data_home is None:
        data_home = os.environ.get("ROFL_SK_DATA") or "~/rofl_sk_data"
    path, url, checksum = as_path(data_home) / name, address(name), CHECKSUMS[name]
    if path.is_file() and _is_sound(path, checksum):
        return path
    if not may_download:
        problem = "does not match its checksum" if path.exists() else "is missing"
        raise OSError(
            f"{path} {problem}, and download_if_missing is False. Set it to True, or "
            f"save {url} there."
        )
    pooch = import_optional("pooch", "datasets")
    try:
        # pooch gives a download its name only once it matches the checksum.
        pooch.retrieve(url, checksum, fname=path.name, path=path.parent)
    except (OSError, ValueError) as error:
        raise OSError(
            f"Could not download {url} ({error}). Try again, or get that file in "
            f"another way and save it as {path}."
        ) from error
    return path
