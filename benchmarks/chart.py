"""Draws the chart of docs/performance.md: python -m benchmarks.chart .bench/results.json > docs/images/build.svg"""

import json
import sys
from pathlib import Path

_BARS = {
    "baseline": "NumPy baseline",
    "litdata": "LitData",
    "webdataset": "WebDataset",
    "datasets": "Hugging Face datasets",
    "floor": "The floor",
    "first build": "playmill",
    "first build, raw": "playmill, storage=raw",
    "first build, compact": "playmill, storage=compact",
}
_LEFT, _LONGEST, _ROW = 170, 470, 28


def chart(seconds: dict[str, float]) -> str:
    shapes = ['<text x="12" y="22" font-weight="bold">Seconds for a first build of the standard work</text>']
    for number, name in enumerate(sorted(_BARS, key=lambda name: -seconds[name])):
        top, length = 38 + number * _ROW, _LONGEST * seconds[name] / seconds["baseline"]
        colour = "#4f43dd" if "build" in name else "#b4b8c7"
        shapes += [
            f'<text x="{_LEFT - 8}" y="{top + 14}" text-anchor="end">{_BARS[name]}</text>',
            f'<rect x="{_LEFT}" y="{top}" width="{length:.0f}" height="20" fill="{colour}"/>',
            f'<text x="{_LEFT + length + 6:.0f}" y="{top + 14}">{seconds[name]:.0f}</text>',
        ]
    size = f'width="700" height="{44 + len(_BARS) * _ROW}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([start, f'<rect {size} fill="white"/>', *shapes, "</svg>"])


if __name__ == "__main__":
    print(chart(json.loads(Path(sys.argv[1]).read_text())))
