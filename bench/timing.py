"""Times a piece of work and its baseline in turns, so that both meet the same noise."""

import statistics
import time
from dataclasses import dataclass


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def tail(times):
    return sorted(times)[int(len(times) * 0.99)]


class Milliseconds(float):
    """A target for the median itself, and not for its ratio."""


class Added(float):
    """A target for the milliseconds by which the median is above the baseline's."""


@dataclass
class Row:
    what: str
    baseline_name: str
    target: float | None
    times: list
    baseline_times: list

    summary = staticmethod(statistics.median)

    @property
    def ratio(self):
        return self.summary(self.times) / self.summary(self.baseline_times)

    @property
    def is_missed(self):
        if isinstance(self.target, Milliseconds):
            return statistics.median(self.times) * 1000 > self.target
        if isinstance(self.target, Added):
            return (self.summary(self.times) - self.summary(self.baseline_times)) * 1000 > self.target
        return self.target is not None and self.ratio > self.target

    def __str__(self):
        median, baseline = statistics.median(self.times) * 1000, self.summary(self.baseline_times) * 1000
        p99 = tail(self.times) * 1000
        unit = {Milliseconds: " ms", Added: " ms more"}.get(type(self.target), "x")
        target = "" if self.target is None else f"{self.target:g}{unit}{' MISSED' if self.is_missed else ''}"
        cells = [
            self.what,
            f"{median:.{1 + (median < 10)}f}",
            f"{p99:.1f}",
            self.baseline_name,
            f"{baseline:.{1 + (baseline < 10)}f}",
        ]
        return f"| {' | '.join(cells)} | {self.ratio:.2f}x | {target} |"


class TailRow(Row):
    """Its ratio is of p99s."""

    summary = staticmethod(tail)


HEADER = "| what | median ms | p99 ms | baseline | its ms | ratio | target |\n" + "| --- " * 7 + "|"


def compare(what, work, baseline_name, baseline, target, *, turns, each_turn=1):
    """`work` and `baseline` return the seconds that they took. The first run of each only warms up."""
    work()
    baseline()
    row = Row(what, baseline_name, target, [], [])
    for _ in range(turns):
        row.times += [work() for _ in range(each_turn)]
        row.baseline_times += [baseline() for _ in range(each_turn)]
    return row


@dataclass
class Figure:
    """What is no time, and has no baseline."""

    what: str
    value: float
    unit: str
    most: float | None

    @property
    def is_missed(self):
        return self.most is not None and self.value > self.most

    def __str__(self):
        target = "" if self.most is None else f"{self.most:g} {self.unit}{' MISSED' * self.is_missed}"
        return f"| {self.what}: {round(self.value, 2):g} {self.unit} | | | | | | {target} |"
