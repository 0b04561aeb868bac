"""Downloads, from a server on localhost that stands in for the real one."""

import hashlib
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from rofl_sk import datasets
from rofl_sk.datasets import _downloads, fetch_crcns_stc1, fetch_osborne_mt, fetch_osie
from rofl_sk.datasets._downloads import address, cached_file

pytest.importorskip("pooch")

NAME, CONTENT = "crcns_stc1/MSTd.mat", bytes(range(256)) * 40


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path not in self.server.files:
            return self.send_error(404)
        content = self.server.files[self.path]
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[: self.server.hang_up_after])

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.hang_up_after = {}, [], None
        root = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(_downloads, "SERVER", root)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.fixture
def route(server, monkeypatch):
    """Serve CONTENT as the file NAME, and return its path on the server."""
    checksum = hashlib.sha256(CONTENT).hexdigest()
    monkeypatch.setitem(_downloads.CHECKSUMS, NAME, checksum)
    route = address(NAME).removeprefix(_downloads.SERVER)
    server.files[route] = CONTENT
    return route


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_a_file_is_downloaded_once(server, route, tmp_path):
    for may_download in True, True, False:
        assert cached_file(NAME, tmp_path, may_download).read_bytes() == CONTENT
    assert server.requests == [route]
    assert files_in(tmp_path) == [tmp_path / NAME]


def test_the_cache_is_the_argument_or_the_variable_or_at_home(
    route, tmp_path, monkeypatch
):
    for variable in "HOME", "USERPROFILE":
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.setenv("ROFL_SK_DATA", "~/lab")
    assert cached_file(NAME, "~/mine", True) == tmp_path / "mine" / NAME
    assert cached_file(NAME, None, True) == tmp_path / "lab" / NAME
    monkeypatch.delenv("ROFL_SK_DATA")
    assert cached_file(NAME, None, True) == tmp_path / "rofl_sk_data" / NAME


def test_an_altered_cache_is_never_used(route, tmp_path):
    cached_file(NAME, tmp_path, True).write_bytes(CONTENT[:-1])
    with pytest.raises(OSError, match="does not match its checksum"):
        cached_file(NAME, tmp_path, False)
    assert cached_file(NAME, tmp_path, True).read_bytes() == CONTENT


@pytest.mark.parametrize("fault", ["absent", "altered", "cut off", "refused"])
def test_a_failed_download_names_the_address_and_leaves_no_file(
    server, route, tmp_path, fault
):
    if fault == "absent":
        server.files.clear()
    elif fault == "altered":
        server.files[route] = b"<html>Please sign in</html>"
    elif fault == "cut off":
        server.hang_up_after = 5000
    else:
        server.shutdown()
        server.server_close()
    with pytest.raises(OSError, match=f"download {re.escape(address(NAME))}"):
        fetch_crcns_stc1(data_home=tmp_path)
    assert files_in(tmp_path) == []


@pytest.mark.parametrize("fetch", [fetch_osborne_mt, fetch_crcns_stc1, fetch_osie])
def test_nothing_is_asked_for_unless_allowed(server, tmp_path, fetch):
    with pytest.raises(OSError, match="is missing, and download_if_missing is False"):
        fetch(data_home=tmp_path, download_if_missing=False)
    assert (server.requests, list(tmp_path.iterdir())) == ([], [])


def test_no_other_test_can_download():
    assert not _downloads.SERVER.startswith("http")
    assert Path(os.environ["ROFL_SK_DATA"]).name.startswith("cache")


def test_the_real_mt_cells(server, data_dir, tmp_path):
    pytest.importorskip("rdata")
    server.files[
        "/StefanoAllesina/BSD-QBio2/a5b05bac94873db9549a1b599cf1ae8d4143e63d"
        "/workshops/osborne/Data/MTneurons8.Rdata"
    ] = (data_dir / "originals" / "MTneurons8.Rdata").read_bytes()
    cells = fetch_osborne_mt(data_home=tmp_path)
    converted = datasets.load_osborne_mt(data_dir / "mt_osborne" / "mt8.npz")
    for field in "stimulus", "responses", "repeats", "psth":
        assert_array_equal(cells[field], converted[field], strict=True)
    assert cells.names[::7] == ["ga071015", "er060716"]
    assert "Osborne" in cells.citation
    recording = fetch_osborne_mt(data_home=tmp_path, as_recording=True)
    assert list(recording.names) == cells.names
    assert recording.responses[12 * 8 + 3, 0] == 11
    assert_array_equal(np.isfinite(recording.responses).sum(axis=0)[::7], [6144, 2880])


def test_the_real_mstd_cells(server, data_dir, tmp_path):
    path = data_dir / "mstd_stc1" / "MSTd.mat"
    server.files[
        "/kingsEffy/heading-deviation-check/058a462e2967627eccb13b278d65ddf55119e87e"
        "/MSTd.mat"
    ] = path.read_bytes()
    cells = fetch_crcns_stc1(data_home=tmp_path)
    assert_array_equal(cells.responses, datasets.load_crcns_stc1(path).responses)
    assert "10.6080/K07P8WKF" in cells.citation
    recording = fetch_crcns_stc1(data_home=tmp_path, as_recording=True)
    assert_array_equal(recording.responses, cells.responses)


def test_the_real_fixations(server, data_dir, tmp_path):
    pillow = pytest.importorskip("PIL.Image")
    root = (
        "/NUS-VIP/predicting-human-gaze-beyond-pixels"
        "/4a467890fcb40a2fec04cdded552760942bac7a4/data"
    )
    eye, folder = data_dir / "originals/osie_fixations.mat", data_dir / "fixations_osie"
    server.files[f"{root}/eye/fixations.mat"] = eye.read_bytes()
    for path in folder.glob("images/*.jpg"):
        server.files[f"{root}/stimuli/{path.name}"] = path.read_bytes()
    osie = fetch_osie(data_home=tmp_path)
    pd.testing.assert_frame_equal(osie.fixations, pd.read_csv(folder / "fixations.csv"))
    assert list(osie.images) == list(range(1001, 1061))
    with pillow.open(folder / "images/1037.jpg") as image:
        assert np.abs(osie.images[1037] - np.asarray(image, float)).mean() < 1
