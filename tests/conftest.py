import importlib.util
import os
import signal
import sys
import zlib

import pytest

import numtensor
from numtensor.base.namespaces import load_deferred
from numtensor.primitives.families.special import Special
from tests.support.op_table import Op

load_deferred()  # so that tests which go through all primitives find those of `nn`, whatever is collected first

pytest_plugins = ["pytester"]
collect_ignore = ["support", "project/typed_script.py"] + ([] if importlib.util.find_spec("torch") else ["peers"])


# By default the tests take a sample where every case would take too long. Each of these switches ends one such saving.
# A test learns of a switch from the fixture of its name, and that is how --only-switched knows which tests it changes.
SWITCHES = {
    "all_ops": "run every row of the op table in every test",
    "all_nestings": "run each op under every nesting of transforms",
    "all_fusions": "fuse kernels for each op under compile",
    "all_dtypes": "run each op in every dtype, and every complex case in every test",
    "slow": "also run the tests that take gigabytes or many seconds",
}


def option_of(switch):
    return "--" + switch.replace("_", "-")


def pytest_addoption(parser):
    for switch, meaning in SWITCHES.items():
        parser.addoption(option_of(switch), action="store_true", help=meaning)
    parser.addoption("--only-switched", action="store_true", help="run only the tests that the given switches change")


def pytest_configure(config):
    if config.option.slow and config.option.markexpr == "not slow":
        config.option.markexpr = ""


def is_changed_by(switch, test):
    return switch in getattr(test, "fixturenames", ()) or test.get_closest_marker(switch) is not None


def is_outside_the_sample(test):
    """Whether it is for a row of the op table, or a special function's primitive, that only --all-ops takes."""
    parameters = test.callspec.params.values() if hasattr(test, "callspec") else ()
    rows = [each for each in parameters if isinstance(each, Op)]
    if test.get_closest_marker("every_op") is not None:
        return any(row.is_slow for row in rows)
    return any(not row.is_in_sample for row in rows) or any(isinstance(each, Special) for each in parameters)


def deselect(config, items, unwanted):
    config.hook.pytest_deselected(items=[test for test in items if test in unwanted])
    items[:] = [test for test in items if test not in unwanted]


@pytest.hookimpl(tryfirst=True)  # before -k, which may then pick a part of what the switches change
def pytest_collection_modifyitems(config, items):
    outside = set(filter(is_outside_the_sample, items))
    for test in outside:
        test.add_marker(pytest.mark.all_ops)
    if not config.option.all_ops:
        deselect(config, items, outside)
    if not config.option.only_switched:
        return
    changed = set()
    for switch in filter(config.getoption, SWITCHES):
        found = [test for test in items if is_changed_by(switch, test)]
        if not found:
            raise pytest.UsageError(f"{option_of(switch)} changes none of the collected tests")
        changed.update(found)
    deselect(config, items, set(items) - changed)


@pytest.fixture
def all_ops(pytestconfig):
    return pytestconfig.option.all_ops


@pytest.fixture
def all_nestings(pytestconfig):
    return pytestconfig.option.all_nestings


@pytest.fixture
def all_fusions(pytestconfig):
    return pytestconfig.option.all_fusions


@pytest.fixture
def all_dtypes(pytestconfig):
    return pytestconfig.option.all_dtypes


@pytest.fixture
def slow(pytestconfig):
    """For a test that does more under --slow. One that runs only then has the marker `slow`."""
    return pytestconfig.option.slow


@pytest.fixture
def dtypes(request, all_dtypes):
    """Each kernel compiles for each dtype, so by default a test takes two of the four narrow integers, and one
    of the two complex dtypes.
    """
    narrow = ["uint8", "int8", "int16", "int32"]
    if not all_dtypes:
        narrow = ["uint8", narrow[1 + zlib.crc32(request.node.name.encode()) % 3]]
    return ["float32", "float64", "int64", "bool", *narrow, "complex128", *["complex64"] * all_dtypes]


@pytest.fixture(scope="session", autouse=True)
def bytecode_for_child_processes(tmp_path_factory):
    """Under PYTHONDONTWRITEBYTECODE, which many containers set, each process that a test starts would spend a second on
    compiling numtensor's source. They share bytecode in a temporary folder, so the checkout still gets none.
    """
    with pytest.MonkeyPatch.context() as patch:
        if sys.dont_write_bytecode:
            folder = tmp_path_factory.getbasetemp()
            of_all_workers = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
            patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
            patch.setenv("PYTHONPYCACHEPREFIX", str(of_all_workers / "bytecode"))
        yield


@pytest.fixture(scope="module")
def three_threads():
    """Large kernels are shared out, however many cores there are."""
    before = numtensor.get_num_threads()
    numtensor.set_num_threads(3)
    yield
    numtensor.set_num_threads(before)


@pytest.fixture
def sigint_raises():
    """A process that a shell starts in the background ignores it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)
