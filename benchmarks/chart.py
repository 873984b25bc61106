#!/usr/bin/env python3
"""Draw the run ratios in the table of docs/benchmarks.md as docs/benchmarks.svg."""

import math
import pathlib
import re

DOCS = pathlib.Path(__file__).parent.parent / "docs"
ROW = re.compile(r"^\| `(\w+)` \| [\d.]+ \| [\d.]+ \| ([\d.]+) \|", re.MULTILINE)
WIDTH, TOP, LINE, LEVEL, PER_DOUBLING = 720, 50, 20, 260, 80


def across(ratio: float) -> float:
    return LEVEL + PER_DOUBLING * math.log2(ratio)


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{words}</text>'


def main() -> None:
    rows = [(name, float(ratio)) for name, ratio in ROW.findall((DOCS / "benchmarks.md").read_text())]
    bottom = TOP + LINE * len(rows)
    shapes = ['<rect width="100%" height="100%" fill="white"/>', text(10, 18, "Run speed relative to XLA:CPU")]
    for ratio in 0.5, 1, 2, 4, 8, 16, 32:
        colour = "#444" if ratio == 1 else "#ddd"
        shapes.append(f'<path d="M{across(ratio):.0f} {TOP - 4}V{bottom}" stroke="{colour}"/>')
        shapes.append(text(across(ratio), TOP - 10, f"{ratio}x", "middle"))
    for index, (name, ratio) in enumerate(rows):
        (left, right), top = sorted((across(ratio), LEVEL)), TOP + LINE * index
        colour = "#2a78b5" if ratio >= 1 else "#d9662b"
        shapes.append(f'<rect x="{left:.0f}" y="{top + 2}" width="{right - left:.0f}" height="14" fill="{colour}"/>')
        shapes += [text(10, top + 13, name), text(right + 5, top + 13, f"{ratio:.2f}")]
    size = f'width="{WIDTH}" height="{bottom + 10}" font-family="sans-serif" font-size="12"'
    lines = [f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *shapes, "</svg>"]
    (DOCS / "benchmarks.svg").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
