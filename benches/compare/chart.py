#!/usr/bin/env python3
"""Draw the figures that `speed.py --json` wrote as an SVG bar chart, on standard output."""

from __future__ import annotations

import json
import math
import sys
from html import escape
from pathlib import Path

ROW, LEFT, DOUBLING = 20, 250, 90  # pixels: a bar's row, the labels, and a factor of two


def main() -> None:
    rows = {name: row for name, row in json.loads(Path(sys.argv[1]).read_text()).items() if row["speedup"]}
    lengths = [DOUBLING * math.log2(row["speedup"]) for row in rows.values()]
    origin = LEFT - min(0, *lengths)
    width, height = origin + max(0, *lengths) + 60, ROW * (len(rows) + 2)
    print(f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}" font-family="sans-serif"')
    print('font-size="12"><rect width="100%" height="100%" fill="white"/>')
    print('<text x="8" y="18" font-weight="bold">The fastest peer\'s time over tenlift\'s (logarithmic)</text>')
    for number, ((name, row), length) in enumerate(zip(rows.items(), lengths, strict=True)):
        top, colour = ROW * (number + 1.5), "#2a7f62" if length >= 0 else "#b5442e"
        print(f'<text x="8" y="{top + 12:.0f}">{escape(row["group"])}: {escape(name)}</text>')
        bar = f'x="{origin + min(0, length):.0f}" y="{top:.0f}" width="{abs(length):.0f}" height="{ROW - 5}"'
        print(f'<rect {bar} fill="{colour}"/>')
        print(f'<text x="{origin + max(0, length) + 5:.0f}" y="{top + 12:.0f}">{row["speedup"]:.2f}x</text>')
    print(f'<path d="M{origin:.0f} {ROW + 6}V{height - 8}" stroke="black"/></svg>')


if __name__ == "__main__":
    main()
