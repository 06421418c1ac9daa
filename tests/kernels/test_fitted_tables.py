"""Each table of coefficients in the kernels is what its recipe in `tools/fit_polynomials` gives."""

import pytest

from tools.fit_polynomials import RECIPES
from tools.fit_polynomials.recipes import FOLDER, literal_tables

QUICK = ("elementary.LOG", "elementary.HALF_PI", "activations.TAIL", "special.gamma.LGAMMA", "special.pairs.ATANH")


def test_every_table_has_a_recipe():
    tables = {(path, name) for path in FOLDER.rglob("*.py") for name in literal_tables(path)}
    assert tables == {(each.path, each.name) for each in RECIPES}


@pytest.mark.parametrize(
    "recipe", [pytest.param(each, marks=() if str(each) in QUICK else pytest.mark.slow) for each in RECIPES], ids=str
)
def test_a_table_equals_its_fit(recipe):
    assert recipe.read() == recipe.fit()
