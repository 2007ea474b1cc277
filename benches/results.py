"""Collects each system's figures, and prints them as a table and a chart."""

import statistics
from collections import defaultdict

from workloads import Figures

LESS_IS_BETTER = ("(ms)", "(CPU s/GB)", "(MiB)", "(times)")
BAR_WIDTH = 50


def summary(values: list[float]) -> str:
    def show(value: float) -> str:
        return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if abs(value) >= 2 else f"{value:.2f}"

    spread = f" ({show(min(values))} to {show(max(values))})" if len(values) > 1 else ""
    return show(statistics.median(values)) + spread


class Results:
    def __init__(self) -> None:
        self.samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))

    def add(self, system: str, figures: Figures, setting: object = None) -> None:
        for name, value in figures.items():
            self.samples[f"{setting}: {name}" if setting else name][system].append(value)

    def median(self, work: str, system: str) -> float:
        return statistics.median(self.samples[work][system])

    def cell(self, work: str, system: str) -> str:
        """A peer's figure is followed by a ratio, which is above 1 in Millrace's favour."""
        if system not in self.samples[work]:
            return ""
        figure = summary(self.samples[work][system])
        if system == "Millrace" or "Millrace" not in self.samples[work]:
            return figure
        ours, theirs = self.median(work, "Millrace"), self.median(work, system)
        over, under = (theirs, ours) if work.endswith(LESS_IS_BETTER) else (ours, theirs)
        return f"{figure}, **{over / under:.2f}x**" if under else figure

    def table(self) -> str:
        systems = list(dict.fromkeys(["Millrace", *(name for work in self.samples.values() for name in work)]))
        rows = [["work", *systems], *([work, *(self.cell(work, name) for name in systems)] for work in self.samples)]
        lines = [f"| {' | '.join(row)} |" for row in rows]
        return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])

    def chart(self) -> str:
        lines = []
        for work, systems in self.samples.items():
            medians = {system: self.median(work, system) for system in systems}
            longest = max(medians.values()) or 1
            lines.append(work + (", less is better" if work.endswith(LESS_IS_BETTER) else ""))
            for system, value in medians.items():
                lines.append(f"  {system:9}{'█' * round(BAR_WIDTH * value / longest)} {summary([value])}")
        return "\n".join(lines)
