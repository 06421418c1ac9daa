"""`.ci/exhaustive` finds the tests that a switch changes by their fixtures and markers."""

import re
import shutil
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]
SUITE = """
import pytest
def test_plain(): pass
def test_nestings(all_nestings): assert all_nestings
def test_through_another_fixture(dtypes): assert len(dtypes) == 10
def test_longer(slow): assert slow
@pytest.mark.slow
def test_marked(): pass
"""


@pytest.fixture
def run_suite(pytester):
    shutil.copy(TESTS / "conftest.py", pytester.path)
    pytester.makeini("[pytest]\naddopts = -m 'not slow'\nmarkers = slow")
    pytester.makepyfile(test_suite=SUITE)
    return lambda *options: pytester.inline_run("--only-switched", *options)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--all-nestings"], ["nestings"]),
        (["--all-dtypes"], ["through_another_fixture"]),
        (["--all-nestings", "--slow"], ["nestings", "longer", "marked"]),
        (["--all-nestings", "--slow", "-k", "marked"], ["marked"]),
    ],
)
def test_only_what_the_switches_change_is_run(run_suite, options, expected):
    passed, skipped, failed = run_suite(*options).listoutcomes()
    assert [report.nodeid.partition("::test_")[2] for report in passed] == expected
    assert not skipped + failed


def test_a_switch_that_changes_nothing_is_an_error(run_suite, capsys):
    assert run_suite("--slow", "--all-fusions").ret == pytest.ExitCode.USAGE_ERROR
    assert "--all-fusions changes none" in capsys.readouterr().err


def test_no_test_reads_a_switch_without_its_fixture():
    sources = set(TESTS.rglob("*.py")) - {TESTS / "conftest.py", TESTS / "support/switches.py", Path(__file__)}
    reads_an_option = re.compile(r"config\.(get)?option\b")
    assert not [path for path in sources if reads_an_option.search(path.read_text(encoding="utf-8"))]
