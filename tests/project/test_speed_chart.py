"""The chart, the README's headline and the groups' means all agree with the table in docs/performance.md."""

import re
import runpy
from pathlib import Path
from statistics import geometric_mean

import pytest

ROOT = Path(__file__).parents[2]
SCRIPT = runpy.run_path(str(ROOT / "docs/speed_chart.py"))
GROUPS = SCRIPT["read_groups"]()
TUNED = [speed_up for group in GROUPS[:5] for speed_up in group.speed_ups]


def test_the_chart_is_current():
    is_current = SCRIPT["CHART"].read_text(encoding="utf-8") == SCRIPT["draw"](GROUPS)
    assert is_current, "run `python docs/speed_chart.py`"


@pytest.mark.parametrize("group", [each for each in GROUPS if len(each.speed_ups) == each.size], ids=lambda g: g.title)
def test_a_groups_mean_is_that_of_its_rows(group):
    assert group.mean == pytest.approx(geometric_mean(group.speed_ups), abs=0.01)


def test_the_readme_gives_the_mean_of_the_tuned_rows_and_of_every_other_group():
    stated = re.findall(r"\*\*(\d+\.\d)x\*\*", (ROOT / "README.md").read_text(encoding="utf-8"))
    means = [geometric_mean(TUNED), *(group.mean for group in GROUPS[5:])]
    assert stated == [f"{mean:.1f}" for mean in means]
