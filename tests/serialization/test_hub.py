"""Downloads, from a server of our own on the loopback interface."""

import hashlib
import http.server
import io
import os
import sys
import threading
import urllib.error
import zipfile

import pytest

import numtensor as torch
from numtensor import hub
from numtensor.serialization import CheckpointError
from tests.support.checkpoints.in_memory import saved

CONTENT = saved({"epoch": 3})
DIGEST = hashlib.sha256(CONTENT).hexdigest()


def packed(name):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, CONTENT)
    return file.getvalue()


class Handler(http.server.BaseHTTPRequestHandler):
    """The first part of the path says how to answer."""

    def do_GET(self):
        self.server.requests.append(self.path)
        manner, half = self.path.split("/")[1], CONTENT[: len(CONTENT) // 2]
        if manner == "missing":
            self.send_error(404)
            return
        headers, body = {
            "whole": ({"Content-Length": len(CONTENT)}, CONTENT),
            "packed": ({}, packed("../escaped.pth")),
            "short": ({"Content-Length": len(CONTENT)}, half),
            "chunks": ({"Transfer-Encoding": "chunked"}, b"%x\r\n%s" % (len(CONTENT), half)),
            "unmeasured": ({}, half),
        }[manner]
        self.send_response(200)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def files_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def test_a_file_is_downloaded_once(server, tmp_path):
    name = f"net-{DIGEST[:8]}.pth"
    for load in hub.load_state_dict_from_url, torch.utils.model_zoo.load_url:
        assert load(f"{server.url}/whole/{name}?download=1", check_hash=True) == {"epoch": 3}
    assert len(server.requests) == 1 and files_in(tmp_path) == [f"hub/checkpoints/{name}"]
    (tmp_path / "hub/checkpoints" / name).write_bytes(saved("other"))
    with pytest.raises(RuntimeError, match=r"invalid hash value.*remove it"):
        hub.load_state_dict_from_url(f"{server.url}/whole/{name}", check_hash=True)


def test_the_folder_and_the_name(server, tmp_path, monkeypatch):
    monkeypatch.setattr("numtensor.hub.cache._chosen_dir", None)
    assert hub.get_dir() == str(tmp_path / "hub")
    hub.set_dir(tmp_path / "mine")
    hub.load_state_dict_from_url(f"{server.url}/whole/a.pth", file_name="b.pth")
    hub.load_state_dict_from_url(f"{server.url}/whole/a.pth", tmp_path / "given")
    assert files_in(tmp_path) == ["given/a.pth", "mine/checkpoints/b.pth"]


@pytest.mark.parametrize(
    ("path", "options", "error", "message"),
    [
        ("short/a.pth", {}, ConnectionError, "broke off"),
        ("chunks/a.pth", {}, ConnectionError, "broke off"),
        ("unmeasured/a.pth", {}, CheckpointError, r"a\.pth.*truncated"),
        ("missing/a.pth", {}, urllib.error.HTTPError, "404"),
        ("whole/a-00000000.pth", {"check_hash": True}, RuntimeError, "invalid hash value"),
        ("whole/a-.pth", {"check_hash": True}, ValueError, "SHA-256"),
        ("whole/..", {}, ValueError, "file_name"),
        ("whole/", {}, ValueError, "file_name"),
        ("whole/..\\a.pth", {}, ValueError, "file_name"),
    ],
)
def test_a_failure_leaves_nothing(path, options, error, message, server, tmp_path):
    with pytest.raises(error, match=message):
        hub.load_state_dict_from_url(f"{server.url}/{path}", **options)
    assert files_in(tmp_path) == []


def test_names_stay_in_the_folder(server, tmp_path):
    for path in "whole/..%2F..%2Fa.pth", "packed/b.zip", "packed/b.zip":
        assert hub.load_state_dict_from_url(f"{server.url}/{path}", tmp_path / "in") == {"epoch": 3}
    assert files_in(tmp_path) == ["in/..%2F..%2Fa.pth", "in/b.zip"]


def test_a_download_replaces_a_file_only_when_it_is_right(server, tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    for manner, prefix in ("short", None), ("whole", "0" * 8):
        with pytest.raises((ConnectionError, RuntimeError)):
            hub.download_url_to_file(f"{server.url}/{manner}/a", path, prefix)
        assert path.read_bytes() == b"old"
    hub.download_url_to_file(f"{server.url}/whole/a", path, DIGEST.upper())
    assert path.read_bytes() == CONTENT and os.listdir(tmp_path) == ["file"]


@pytest.mark.parametrize("progress", [True, False])
def test_progress_without_tqdm(progress, server, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "tqdm", None)
    hub.download_url_to_file(f"{server.url}/whole/a", tmp_path / "file", progress=progress)
    shown = capsys.readouterr().err
    assert shown.endswith("100%\n") if progress else not shown
