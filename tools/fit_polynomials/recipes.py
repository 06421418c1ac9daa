"""The list of recipes, and how a table is read from its module and written into it."""

import ast
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import mpmath

FOLDER = Path(__file__).parents[2] / "numtensor" / "kernels" / "scalar"
DIGITS = 60
WIDTH = 120

Table = dict[str, tuple[float, ...]]  # rows by their keys as the source spells them, such as `F32`


class Recipe(NamedTuple):
    module: str  # from `numtensor.kernels.scalar`
    name: str
    compute: Callable[[], Table]

    def __str__(self) -> str:
        return f"{self.module}.{self.name}"

    @property
    def path(self) -> Path:
        return FOLDER.joinpath(*self.module.split(".")).with_suffix(".py")

    def fit(self) -> Table:
        with mpmath.workdps(DIGITS):
            return self.compute()

    def _literal(self) -> ast.Dict:
        return literal_tables(self.path)[self.name]

    def read(self) -> Table:
        literal = self._literal()
        return {ast.unparse(key): ast.literal_eval(row) for key, row in zip(literal.keys, literal.values)}

    def write(self, table: Table) -> None:
        literal = self._literal()
        lines = self.path.read_text(encoding="utf-8").splitlines()
        block = [lines[literal.lineno - 1][: literal.col_offset + 1]]
        for key, row in table.items():
            start = f"    {key}: "
            block += textwrap.wrap(f"{row},", WIDTH, initial_indent=start, subsequent_indent=" " * (len(start) + 1))
        lines[literal.lineno - 1 : literal.end_lineno] = [*block, "}"]
        self.path.write_text("\n".join(lines) + "\n", encoding="utf-8")


RECIPES: list[Recipe] = []


def literal_tables(path: Path) -> dict[str, ast.Dict]:
    """The tables that a module writes out number by number."""
    statements = ast.parse(path.read_text(encoding="utf-8")).body
    annotated = [each for each in statements if isinstance(each, ast.AnnAssign) and isinstance(each.value, ast.Dict)]
    return {each.target.id: each.value for each in annotated if ast.unparse(each.annotation) == "Table"}


def recipe(module: str, name: str | None = None) -> Callable[[Callable[[], Table]], Callable[[], Table]]:
    """Registers a recipe. By default its table has the function's name, in capitals."""

    def register(compute: Callable[[], Table]) -> Callable[[], Table]:
        RECIPES.append(Recipe(module, name or compute.__name__.upper(), compute))
        return compute

    return register
