"""`save` and `load` with bytes in place of files."""

import io

import numtensor as torch

SUFFIXES = [".pt", ".safetensors"]


def saved(value, suffix=".pt"):
    file = io.BytesIO()
    file.name = f"checkpoint{suffix}"
    torch.save(value, file)
    return file.getvalue()


def load(content, **options):
    return torch.load(io.BytesIO(content), **options)


def reloaded(value, suffix=".pt", **options):
    return load(saved(value, suffix), **options)
