"""Prints results as tables, and each target as met or missed."""

from collections.abc import Mapping, Sequence

from tabulate import tabulate

from benchmarks.results import Entry, Results
from benchmarks.workloads import Target

_MEASURES = {"job_s": "job", "whole_s": "whole", "peak_mb": "memory"}


def spread(entry: Entry, measure: str) -> str:
    values, median = entry.values(measure), entry.median(measure)
    if median is None:
        return ""
    return f"{median:.1f}" + (f" ({min(values):.1f}-{max(values):.1f})" if len(values) > 1 else "")


def print_entries(title: str, entries: Mapping[str, Entry]) -> None:
    """Ratios are of time per row, to the first entry's."""
    first = next(iter(entries.values()))

    def ratio(entry: Entry, measure: str) -> str:
        own, base = entry.median(measure), first.median(measure)
        return f"{own / entry.rows / (base / first.rows):.2f}x" if own and base else ""

    table = [
        {
            "": name + ("*" if entry.rows_run < entry.rows else ""),
            "runs": len(entry.timings),
            "job s": spread(entry, "job_s"),
            "job ratio": ratio(entry, "job_s"),
            "rows/s": f"{entry.rows / job_s:,.{int(entry.rows < 100 * job_s)}f}"
            if (job_s := entry.median("job_s"))
            else "",
            "whole s": spread(entry, "whole_s"),
            "whole ratio": ratio(entry, "whole_s"),
            "peak MB": max(entry.values("peak_mb"), default=""),
            "worker MB": max(entry.values("worker_mb"), default=""),
            "vetting s": f"{entry.vetting_s:.1f}" if entry.vetting_s else "",
            "settings": entry.detail,
            "output": "FAILED" if entry.error else entry.agreement,
        }
        for name, entry in entries.items()
    ]
    print(f"\n{title}; median (range)\n{tabulate(table, 'keys', 'github', disable_numparse=True)}")
    for name, entry in entries.items():
        if entry.rows_run < entry.rows:
            print(f"* {name} ran {entry.rows_run:,} rows. Its time is scaled by its rate, with its start counted once.")
        if entry.error:
            print(f"{name} failed: {entry.error}")


def print_workload(name: str, targets: Sequence[Target], results: Results) -> None:
    entries = results.workloads[name]
    print_entries(f"{name}: {next(iter(entries.values())).rows:,} rows on {results.machine}", entries)
    for target in targets:
        print(judge(target, name, results), flush=True)


def judge(target: Target, workload: str, results: Results) -> str:
    def median(workload: str, contender: str) -> float | None:
        entry = results.workloads.get(workload, {}).get(contender)
        return entry.median(target.measure) if entry else None

    ours = median(workload, target.ours)
    others = {name: median(target.others_in or workload, name) for name in target.others}
    against = ", ".join(others) + (f" in {target.others_in}" if target.others_in else "")
    claim = f"{target.ours}, {_MEASURES[target.measure]}, against {against}: at least {target.ratio:.2f}x"
    if ours is None or None in others.values():
        return f"not run  {claim}"
    best = min(others, key=others.get)
    ratio = others[best] / ours
    return f"{'met' if ratio >= target.ratio else 'MISSED':8} {claim}; it is {ratio:.2f}x {best}"
