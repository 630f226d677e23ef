"""Draw the headline rates: python -m benchmarks.chart RESULTS.json CHART.png"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

TITLES = [
    "250×250 JPEGs",
    "250×250 PNGs",
    "32×32 PNGs",
    "ImageNet-sized JPEGs to 224×224",
    "2 to 12 MP JPEGs to 224×224",
    "Training from JPEG files",
]
LEFT_OUT = ("scan", "stream,", "Decoding alone")  # other work than the panel's

tables = json.loads(Path(sys.argv[1]).read_text())
figure, panels = plt.subplots(2, 3, figsize=(14, 5), layout="constrained")
for axes, title in zip(panels.flat, TITLES, strict=True):
    ours, *others = ((row[""], row["Images a second"]) for row in tables[title])
    peers = sorted((peer for peer in others if not peer[0].startswith(LEFT_OUT)), key=lambda peer: -peer[1])
    rates = {f"rayimg.{ours[0]}": ours[1], **dict(peers)}
    bars = axes.barh(list(rates), list(rates.values()), color=["#1f6feb", *["#afb8c1"] * len(peers)])
    axes.bar_label(bars, fmt="{:,.0f}", padding=3)
    axes.set(title=title, xticks=[], xlim=(0, 1.25 * max(rates.values())))
    axes.invert_yaxis()
    axes.spines[["top", "right", "bottom"]].set_visible(False)
figure.supxlabel("Images a second")
figure.savefig(sys.argv[2], dpi=90)
