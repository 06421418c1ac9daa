"""`save` and `load` with bytes in place of files."""

import io

import numtensor as torch


def saved(value):
    file = io.BytesIO()
    torch.save(value, file)
    return file.getvalue()


def load(content, **options):
    return torch.load(io.BytesIO(content), **options)


def reloaded(value, **options):
    return load(saved(value), **options)
