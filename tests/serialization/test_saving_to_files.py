"""What `save` does to the file at its path, to the folder, and beside other threads."""

import errno
import io
import os
import resource
import tempfile
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import numtensor as torch
from numtensor.serialization import destinations, partial_files
from tests.support.checkpoints.in_memory import saved

NOBODY = 65534


@pytest.mark.parametrize("target", ["last.pt", "last.safetensors", "stream"])
def test_a_save_beside_writes_holds_the_tensors_of_one_moment(target, tmp_path):
    first, second = torch.zeros(2**19), torch.zeros(512, 1024).T

    def saves():
        for _ in range(10):
            file = io.BytesIO() if target == "stream" else tmp_path / target
            torch.save([first, second], file)
            a, b = torch.load(file if target != "stream" else io.BytesIO(file.getvalue()))
            assert a.eq(a[0]).all() and b.eq(b[0, 0]).all()
            assert (a[0] - b[0, 0]).item() in (0, 1)

    with ThreadPoolExecutor(1) as pool:
        saving = pool.submit(saves)
        while not saving.done():
            first.add_(1), second.add_(1)
        saving.result()


def test_a_save_to_a_path_copies_no_tensor(tmp_path):
    weights = torch.ones(2**22)
    torch.save(1, tmp_path / "last.pt")
    tracemalloc.start()
    try:
        torch.save(weights, tmp_path / "last.pt")
        assert tracemalloc.get_traced_memory()[1] < weights.nbytes / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("is_held_open", [False, True])
def test_saves_to_one_path_leave_one_whole_file(is_held_open, tmp_path):
    def saves(number):
        for _ in range(10):
            torch.save(torch.full((50_000 * number,), number), tmp_path / "last.pt")
            assert is_held_open or torch.load(tmp_path / "last.pt").ndim == 1

    torch.save(torch.ones(1), tmp_path / "last.pt")
    with open(tmp_path / "last.pt", "r+b" if is_held_open else "rb"), ThreadPoolExecutor(4) as pool:
        list(pool.map(saves, range(1, 5)))
    found = torch.load(tmp_path / "last.pt")
    assert found.eq(len(found) // 50_000).all() and os.listdir(tmp_path) == ["last.pt"]


def test_a_sweep_takes_only_what_is_abandoned(tmp_path):
    young, old, users = (tmp_path / name for name in (".numtensor-0-1.partial", ".numtensor-2.partial", "a.partial"))
    for path in young, old, users:  # the first two are from another host
        path.touch()
    os.utime(old, (0, 0)), os.utime(users, (0, 0))
    with partial_files.partial_file(str(tmp_path), 0o600) as in_progress:
        os.utime(in_progress, (0, 0))
        torch.save(1, tmp_path / "last.pt")
        assert set(tmp_path.iterdir()) == {young, users, Path(in_progress), tmp_path / "last.pt"}


def test_a_large_folder_is_swept_now_and_then(tmp_path, monkeypatch):
    listed, listdir = [], os.listdir
    monkeypatch.setattr(partial_files, "NAMES_PER_SAVE", 1)
    monkeypatch.setattr(os, "listdir", lambda folder: listed.append(folder) or listdir(folder))
    for number in range(20):
        torch.save(1, tmp_path / str(number))
    assert len(listed) == 5


def test_a_file_that_is_open_for_writing_gets_the_checkpoint(tmp_path):
    with tempfile.NamedTemporaryFile(dir=tmp_path) as named, tempfile.TemporaryFile(dir=tmp_path) as nameless:
        for file, path in (named, named.name), (nameless, f"/dev/fd/{nameless.fileno()}"):
            for value in torch.ones(1000), torch.ones(2), torch.ones(2000):
                torch.save(value, path)
                assert os.pread(file.fileno(), 10_000, 0) == saved(value)
    assert not os.listdir(tmp_path)


def test_a_crash_while_an_open_file_is_written_leaves_a_checkpoint(tmp_path, monkeypatch):
    def crash(file, content):
        file.write(content[: len(content) // 2])
        os._exit(0)

    with open(tmp_path / "last.pt", "wb"):
        torch.save("old", tmp_path / "last.pt")
        if not (child := os.fork()):
            try:
                monkeypatch.setattr(destinations, "_write_all", crash)
                torch.save([], tmp_path / "last.pt")
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
    assert torch.load(tmp_path / "last.pt") == []
    torch.save("next", tmp_path / "last.pt")
    assert os.listdir(tmp_path) == ["last.pt"]


def test_an_open_file_is_written_where_there_are_no_hard_links(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOTSUP, "no hard links")

    monkeypatch.setattr(os, "link", refuse)
    with tempfile.NamedTemporaryFile(dir=tmp_path) as file:
        torch.save("new", file.name)
        assert (torch.load(file), len(os.listdir(tmp_path))) == ("new", 1)


def test_an_empty_file_is_filled_for_whoever_holds_it(tmp_path):
    (tmp_path / "upload").touch()
    with open(tmp_path / "upload", "rb") as reader:
        torch.save(1, tmp_path / "upload")
        assert torch.load(reader) == 1


def test_a_reader_and_a_hard_link_keep_the_old_checkpoint(tmp_path):
    torch.save("old", tmp_path / "last.pt")
    os.link(tmp_path / "last.pt", tmp_path / "best.pt")
    with open(tmp_path / "last.pt", "rb") as reader:
        torch.save("new", tmp_path / "last.pt")
        assert [torch.load(each) for each in (reader, tmp_path / "best.pt", tmp_path / "last.pt")] == [
            "old",
            "old",
            "new",
        ]


def test_a_full_disk_leaves_an_open_file_as_it_was(tmp_path):
    value, limits = torch.ones(100_000), resource.getrlimit(resource.RLIMIT_FSIZE)
    with tempfile.NamedTemporaryFile(dir=tmp_path) as file:
        torch.save("old", file.name)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
        try:
            with pytest.raises(OSError) as caught:
                torch.save(value, file.name)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert (caught.value.errno, torch.load(file)) == (errno.EFBIG, "old")


@pytest.fixture
def folder_without_privileges():
    """A folder of the user's own. Root may write to anything, so it stands in as nobody."""
    torch.load(io.BytesIO(saved(1)))  # nobody may be unable to read the package
    user = os.geteuid()
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, user or NOBODY, -1)
        os.seteuid(user or NOBODY)
        try:
            yield Path(folder)
        finally:
            os.seteuid(user)


def test_a_write_protected_file_is_kept(folder_without_privileges):
    path, link = folder_without_privileges / "best.pt", folder_without_privileges / "link"
    torch.save("best", path)
    path.chmod(0o444), link.symlink_to(path)
    for each in path, link:
        with pytest.raises(PermissionError, match=each.name):
            torch.save("junk", each)
    assert torch.load(path) == "best"


def test_a_writable_file_in_a_protected_folder_is_written(folder_without_privileges):
    torch.save("old", folder_without_privileges / "last.pt")
    folder_without_privileges.chmod(0o555)
    torch.save("new", folder_without_privileges / "last.pt")
    assert torch.load(folder_without_privileges / "last.pt") == "new"
    with pytest.raises(PermissionError, match=r"other\.pt"):
        torch.save("new", folder_without_privileges / "other.pt")


def test_the_owner_and_the_mode_stay_and_hold_while_it_is_written(tmp_path, monkeypatch):
    path, modes = tmp_path / "private.pt", []
    torch.save("old", path)
    path.chmod(0o640)
    if not os.geteuid():
        os.chown(path, NOBODY, NOBODY)
    before = path.stat()
    monkeypatch.setattr(os, "fsync", lambda descriptor: modes.append(os.fstat(descriptor).st_mode))
    torch.save("new", path)
    after = path.stat()
    assert (after.st_uid, after.st_gid, after.st_mode, modes[0]) == (
        before.st_uid,
        before.st_gid,
        *[before.st_mode] * 2,
    )


def test_a_dict_that_grows_during_a_save(tmp_path):
    history, stop = {step: [0.5] for step in range(20_000)}, threading.Event()

    def log():
        while not stop.wait(1e-4):
            history[len(history)] = [0.5]

    with ThreadPoolExecutor(1) as pool:
        pool.submit(log)
        try:
            torch.save(history, tmp_path / "history.pt")
        finally:
            stop.set()
    assert len(torch.load(tmp_path / "history.pt")) >= 20_000


def test_a_path_that_names_a_missing_folder(tmp_path):
    with pytest.raises(FileNotFoundError):
        torch.save(1, f"{tmp_path}/runs/")
    assert not os.listdir(tmp_path)
