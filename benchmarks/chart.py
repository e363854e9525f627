"""Draws the results of `make bench` as an SVG: `make bench-chart`."""

import argparse
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.results import Entry, Results
from benchmarks.workloads import OURS, PLAIN_JVM, WORKLOADS

_COLOURS = dict.fromkeys((OURS, "score", "sql"), "#1f6feb") | {PLAIN_JVM: "#8db7f5", "engine": "#d0d7de"}
_PEER_COLOUR = "#6e7781"


def draw_workload(axes: Axes, name: str, entries: dict[str, Entry]) -> None:
    rates = {contender: entry.rows / entry.median("job_s") for contender, entry in entries.items()}
    order = sorted(rates, key=rates.get)
    labels = [contender + "*" * (entries[contender].rows_run < entries[contender].rows) for contender in order]
    colours = [_COLOURS.get(contender, _PEER_COLOUR) for contender in order]
    axes.bar_label(axes.barh(labels, [rates[contender] for contender in order], color=colours), fmt=" {:,.0f}")
    axes.set_title(f"{name}, {entries[order[0]].rows:,} rows", loc="left", fontweight="bold")
    axes.set_xticks([])
    axes.margins(x=0.15)
    axes.tick_params(left=False)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=Path("build/bench/results.json"))
    parser.add_argument("--output", type=Path, default=Path("docs/performance.svg"))
    options = parser.parse_args()
    results = Results.read(options.results)
    panels = {
        name: {
            contender: entry for contender, entry in results.workloads.get(name, {}).items() if entry.median("job_s")
        }
        for name in WORKLOADS
        if name != "small"  # Its time is all start-up, so it has no rate.
    }
    panels = {name: entries for name, entries in panels.items() if entries}
    if not panels:
        raise SystemExit(f"{options.results} holds no results. Run `make bench` first.")
    heights = [len(entries) for entries in panels.values()]
    matplotlib.rcParams.update({"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "hourscore"})
    figure = Figure(figsize=(7.5, 0.6 + 0.22 * sum(heights) + 0.4 * len(panels)), layout="constrained")
    figure.suptitle(f"Rows a second in the job, on {results.machine} (* from a subset of the rows)")
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
    for axes, (name, entries) in zip(grid[:, 0], panels.items(), strict=True):
        draw_workload(axes, name, entries)
    figure.savefig(options.output, metadata={"Date": None})


if __name__ == "__main__":
    main()
