"""Writes pickles instruction by instruction, so that they can name what does not exist here."""

import pickle


class Code(bytes):
    """Pickle instructions."""


def code(value):
    if isinstance(value, Code):
        return value
    if isinstance(value, tuple):
        return Code(b"(" + b"".join(map(code, value)) + b"t")
    if isinstance(value, dict):
        return Code(b"}(" + b"".join(code(key) + code(item) for key, item in value.items()) + b"u")
    return Code(pickle.dumps(value, 2)[2:-1])


def name(dotted):
    return Code(b"c%s\n%s\n" % tuple(part.encode() for part in dotted.rsplit(".", 1)))


def call(dotted, *arguments):
    return Code(name(dotted) + code(arguments) + b"R")
