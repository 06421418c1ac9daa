"""The folder of downloaded weights. It is PyTorch's, so that both libraries find what either has fetched."""

from __future__ import annotations

import hashlib
import io
import os
import re
import sys
from typing import IO, Any
from urllib.parse import urlparse

from numtensor.hub.downloads import check_hash as compare_hashes
from numtensor.hub.downloads import download

HASH_REGEX = re.compile(r"-([a-f0-9]*)\.")
_HASH_IN_NAME = re.compile(r"-([a-f0-9]{6,64})\.")
_chosen_dir: str | None = None


def torch_home() -> str:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.join("~", ".cache")
    return os.path.expanduser(os.environ.get("TORCH_HOME") or os.path.join(caches, "torch"))


def get_dir() -> str:
    """The folder for downloads: that of `set_dir`, or `hub` in `$TORCH_HOME`, by default `~/.cache/torch`."""
    return os.path.join(torch_home(), "hub") if _chosen_dir is None else _chosen_dir


def set_dir(d: str | os.PathLike[str]) -> None:
    """Keep downloads in this folder from now on."""
    global _chosen_dir
    _chosen_dir = os.path.expanduser(d)


def load_state_dict_from_url(
    url: str, model_dir: str | os.PathLike[str] | None = None, map_location: Any = None, progress: bool = True,
    check_hash: bool = False, file_name: str | None = None, weights_only: bool = False,
) -> Any:  # fmt: skip
    """`load` the checkpoint at `url`, which is downloaded to `model_dir` unless its file is there already.

    The default folder is `checkpoints` in `get_dir()`. With `check_hash`, the file's name must be like
    `name-1a2b3c4d.pth`, and its SHA-256 must start with those digits. A zip file with one member is unpacked.
    Whatever `weights_only` is, no code from the file is run and no whole model is built.
    """
    folder = os.path.join(get_dir(), "checkpoints") if model_dir is None else os.path.expanduser(model_dir)
    name = _name_in(url) if file_name is None else file_name
    hash_prefix = _hash_in(name, urlparse(url).path.rpartition("/")[2]) if check_hash else None
    path = os.path.join(folder, name)
    if not os.path.exists(path):
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        if progress:
            print(f"Downloading {name} to {folder}", file=sys.stderr)
        # Without a length, a download that broke off looks whole. So a file is kept only once it has loaded.
        loaded: list[Any] = []
        download(url, path, hash_prefix, progress, lambda file: loaded.append(_load(file, name, map_location)))
        return loaded[0]
    with open(path, "rb") as file:
        if hash_prefix is not None:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
            compare_hashes(digest, hash_prefix, f"{path}; remove it to download it again")
            file.seek(0)
        return _load(file, path, map_location)


def _name_in(url: str) -> str:
    """The last part of its path. Escapes such as %2F stay as they are, so that it names no other folder."""
    name = urlparse(url).path.rpartition("/")[2]
    if not name.strip(". ") or re.search(r"[\\:\0]", name):
        raise ValueError(f"the URL ends in {name!r}, which is no name for a file; pass file_name=")
    return name


def _hash_in(*names: str) -> str:
    for name in names:
        if found := _HASH_IN_NAME.findall(name):
            return found[-1]
    raise ValueError(f"check_hash needs a name with the start of a SHA-256, like net-1a2b3c4d.pth; got {names[0]!r}")


def _load(file: IO[bytes], name: str, map_location: Any) -> Any:
    import zipfile

    from numtensor.serialization.files import load_open_file
    from numtensor.serialization.torch_zip import only_member

    content = only_member(file) if zipfile.is_zipfile(file) else None
    file.seek(0)
    return load_open_file(name, file if content is None else io.BytesIO(content), map_location)
