"""Draws images/speed.svg from the table in performance.md. Run `python docs/speed_chart.py` after changing that table.

The SVG is written as text, so the same table always gives the same bytes and a test can compare them.
"""

import math
import re
from pathlib import Path
from typing import NamedTuple

PAGE = Path(__file__).with_name("performance.md")
CHART = Path(__file__).parent / "images/speed.svg"

WIDTH, ROW_HEIGHT, TOP = 820, 30, 84
LABELS_END, AXIS_START, AXIS_END = 322, 336, 690
MEAN_COLUMN, LOWEST_COLUMN = 738, 802
AXIS_RANGE = (0.2, 5)
TICKS = (0.25, 0.5, 1, 2, 4)
FASTER, SLOWER, INK, FAINT, GRID = "#5b9bd5", "#eda45f", "#1f2328", "#59636e", "#e1e4e8"


class Group(NamedTuple):
    title: str
    size: int  # the rows that were measured; the table may list fewer
    mean: float
    speed_ups: list[float]  # of the rows that are listed


def read_groups() -> list[Group]:
    """A bold row of the table starts a group, and the last cell of every row is its speed-up."""
    table = re.search(r"^\| workload .*\n.*\n((?:\|.*\n)+)", PAGE.read_text(encoding="utf-8"), re.MULTILINE)[1]
    groups = []
    for row in table.splitlines():
        speed_up = float(row.split("|")[-2].strip(" *"))
        if heading := re.match(r"\| \*\*(.+?)\*\* \((\d+) rows", row):
            groups.append(Group(heading[1].replace("`", ""), int(heading[2]), speed_up, []))
        else:
            groups[-1].speed_ups.append(speed_up)
    return groups


def x_of(speed_up: float) -> int:
    low, high = AXIS_RANGE
    return round(AXIS_START + (AXIS_END - AXIS_START) * math.log(speed_up / low) / math.log(high / low))


def text(x: int, y: int, content: str, anchor: str = "end", colour: str = INK, weight: str = "normal") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}" font-weight="{weight}">{content}</text>'


def bar(start: int, end: int, y: int, colour: str) -> str:
    return f'<rect x="{min(start, end)}" y="{y - 9}" width="{abs(end - start)}" height="18" fill="{colour}"/>'


def dot(x: int, y: int) -> str:
    return f'<circle cx="{x}" cy="{y}" r="4" fill="white" stroke="{INK}" stroke-width="1.5"/>'


def grid_line(speed_up: float, bottom: int) -> str:
    colour = INK if speed_up == 1 else GRID
    return f'<path d="M{x_of(speed_up)} {TOP - 6}V{bottom}" stroke="{colour}"/>'


def draw(groups: list[Group]) -> str:
    bottom = TOP + ROW_HEIGHT * len(groups) + 4
    height = bottom + 48
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"'
        ' font-family="Helvetica, Arial, sans-serif" font-size="14">',
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        text(WIDTH // 2, 28, "Speed-up over the fastest of PyTorch, NumPy and jax.jit", "middle", weight="bold"),
        text(LABELS_END, 62, "group (workloads)", colour=FAINT),
        bar(AXIS_START + 30, AXIS_START + 54, 57, FASTER),
        text(AXIS_START + 62, 62, "geometric mean", "start", FAINT),
        dot(AXIS_START + 196, 57),
        text(AXIS_START + 208, 62, "worst workload", "start", FAINT),
        text(MEAN_COLUMN, 62, "mean", colour=FAINT),
        text(LOWEST_COLUMN, 62, "worst", colour=FAINT),
        text(x_of(1) - 12, bottom + 38, "← numtensor is slower", colour=FAINT),
        text(x_of(1) + 12, bottom + 38, "numtensor is faster →", "start", FAINT),
    ]
    for tick in TICKS:
        parts += [grid_line(tick, bottom), text(x_of(tick), bottom + 17, f"{tick}x", "middle", FAINT)]
    for number, group in enumerate(groups):
        y = TOP + ROW_HEIGHT * number + ROW_HEIGHT // 2
        lowest = min(group.speed_ups)
        parts += [
            text(LABELS_END, y + 5, f"{group.title} ({group.size})"),
            bar(x_of(1), x_of(group.mean), y, FASTER if group.mean >= 1 else SLOWER),
            dot(x_of(lowest), y),
            text(MEAN_COLUMN, y + 5, f"{group.mean:.2f}x", weight="bold"),
            text(LOWEST_COLUMN, y + 5, f"{lowest:.2f}x"),
        ]
    return "\n".join([*parts, "</svg>", ""])


if __name__ == "__main__":
    CHART.write_text(draw(read_groups()), encoding="utf-8")
