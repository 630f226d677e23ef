"""Draw the headline rates: python -m benchmarks.chart RESULTS.json CHART.png"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

TITLES = [
    "250×250 JPEGs",
    "250×250 PNGs",
    "32×32 JPEGs",
    "2 to 12 MP JPEGs to 224×224",
    "ImageNet-sized JPEGs to 224×224",
    "load, 100,000 JPEGs",
]
LEFT_OUT = ("scan", "stream,", "Decoding alone")  # other work than the panel's

tables = json.loads(Path(sys.argv[1]).read_text())
figure, panels = plt.subplots(2, 3, figsize=(13, 5), layout="constrained")
for axes, title in zip(panels.flat, TITLES, strict=True):
    rates = {row[""]: row["Images a second"] for row in tables[title] if not row[""].startswith(LEFT_OUT)}
    ours = [name.startswith(("stream", "load")) for name in rates]
    names = [f"rayimg.{name}" if is_ours else name for name, is_ours in zip(rates, ours, strict=True)]
    bars = axes.barh(
        names, list(rates.values()), color=["#1f6feb" if is_ours else "#afb8c1" for is_ours in ours]
    )
    axes.bar_label(bars, fmt="{:,.0f}", padding=3)
    axes.set(title=title, xticks=[], xlim=(0, 1.25 * max(rates.values())))
    axes.invert_yaxis()
    axes.spines[["top", "right", "bottom"]].set_visible(False)
figure.supxlabel("Images a second")
figure.savefig(sys.argv[2], dpi=90)
