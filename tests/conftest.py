import importlib.util
import zlib

import pytest

import numtensor

collect_ignore = ["support", "project/typed_script.py"] + ([] if importlib.util.find_spec("torch") else ["peers"])


def pytest_addoption(parser):
    parser.addoption("--all-nestings", action="store_true", help="run each op under every nesting of transforms")
    parser.addoption("--all-fusions", action="store_true", help="fuse kernels for each op under compile")
    parser.addoption("--all-dtypes", action="store_true", help="run each op in every narrow integer dtype")
    parser.addoption("--slow", action="store_true", help="also run the tests that take gigabytes or many seconds")


def pytest_configure(config):
    if config.getoption("--slow") and config.option.markexpr == "not slow":
        config.option.markexpr = ""


@pytest.fixture
def dtypes(request):
    """Each kernel compiles for each dtype, so by default a test takes two of the four narrow integers."""
    narrow = ["uint8", "int8", "int16", "int32"]
    if not request.config.getoption("--all-dtypes"):
        narrow = ["uint8", narrow[1 + zlib.crc32(request.node.name.encode()) % 3]]
    return ["float32", "float64", "int64", "bool", *narrow]


@pytest.fixture(scope="module")
def three_threads():
    """Large kernels are shared out, however many cores there are."""
    before = numtensor.get_num_threads()
    numtensor.set_num_threads(3)
    yield
    numtensor.set_num_threads(before)
