"""Keeps berths ready for the kinds of sandbox that were started last. A berth is handed out once."""

import logging
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from agentfense_runtimes.berth import Berth, Plan
from agentfense_runtimes.cgroups import KILL_PATIENCE_SECONDS
from agentfense_runtimes.enclosure import Runtime
from agentfense_runtimes.processes import Host

log = logging.getLogger(__name__)

_MAX_PLANS = 8
_KEPT_SECONDS = 900
_HEAD_START_SECONDS = 0.01  # For the sandbox that took one to run its first command.


@dataclass
class _Stock:
    last_use: float = 0.0
    wanted: int = 1
    """It grows with use, so that a kind that comes once costs little."""
    berths: list[Berth] = field(default_factory=list)


class WarmPool:
    def __init__(self, host: Host, sizes: Mapping[Runtime, int]) -> None:
        self._host, self._sizes = host, sizes
        self._stocks: dict[Plan, _Stock] = {}
        """The least recently used comes first."""
        self._unwanted: list[Berth] = []
        self._changed = threading.Condition()
        self._is_closed = False
        self._thread = threading.Thread(target=self._work, name="warm")
        self._thread.start()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        self._thread.join()

    def count(self) -> int:
        with self._changed:
            return sum(len(stock.berths) for stock in self._stocks.values())

    def take(self, plan: Plan, sandbox_id: str) -> Berth:
        if size := self._sizes.get(plan.runtime):
            with self._changed:
                stock = self._stocks[plan] = self._stocks.pop(plan, _Stock())
                stock.last_use, stock.wanted = time.monotonic(), min(stock.wanted + 1, size)
                self._changed.notify()
                while stock.berths:
                    if not (berth := stock.berths.pop(0)).has_ended():
                        return berth
                    self._unwanted.append(berth)
        return Berth(self._host, plan, sandbox_id)

    def _work(self) -> None:
        while task := self._next_task():
            try:
                if isinstance(task, Berth):
                    task.close(KILL_PATIENCE_SECONDS)
                else:
                    self._fill(task)
            except Exception as error:  # A start would meet the same failure, and report it.
                log.warning("the warm pool failed: %s", error)
                with self._changed:
                    if isinstance(task, Plan):
                        self._unwanted += self._stocks.pop(task, _Stock()).berths

    def _fill(self, plan: Plan) -> None:
        berth = Berth(self._host, plan)
        berth.shells.prepare()
        with self._changed:
            self._stocks[plan].berths.append(berth)

    def _next_task(self) -> Berth | Plan | None:
        with self._changed:
            while True:
                now = time.monotonic()
                for plan, stock in list(self._stocks.items()):
                    if (
                        self._is_closed
                        or len(self._stocks) > _MAX_PLANS
                        or now > stock.last_use + _KEPT_SECONDS
                    ):
                        self._unwanted += self._stocks.pop(plan).berths
                if self._unwanted or self._is_closed:
                    return self._unwanted.pop() if self._unwanted else None
                pause: float = _KEPT_SECONDS
                for plan, stock in reversed(self._stocks.items()):
                    if (missing := stock.wanted - len(stock.berths)) > 0:
                        if missing > 1 or now >= stock.last_use + _HEAD_START_SECONDS:
                            return plan
                        pause = _HEAD_START_SECONDS
                self._changed.wait(pause)
