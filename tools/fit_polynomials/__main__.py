import argparse
import sys

import tools.fit_polynomials
from tools.fit_polynomials import RECIPES


def main() -> int:
    parser = argparse.ArgumentParser(
        description=tools.fit_polynomials.__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("tables", nargs="*", help="names of tables or of their modules; by default all")
    parser.add_argument("--write", action="store_true", help="replace the tables in the source")
    options = parser.parse_args()
    if unknown := set(options.tables) - {word for each in RECIPES for word in (each.name, each.module)}:
        parser.error(f"no table or module is named {', '.join(sorted(unknown))}")
    differ = False
    for recipe in RECIPES:
        if options.tables and not {recipe.name, recipe.module} & set(options.tables):
            continue
        table = recipe.fit()
        if options.write:
            recipe.write(table)
        agrees = recipe.read() == table
        differ |= not agrees
        print(f"{recipe}: {[len(row) for row in table.values()]} terms, {'agrees' if agrees else 'DIFFERS'}")
    return int(differ)


if __name__ == "__main__":
    sys.exit(main())
