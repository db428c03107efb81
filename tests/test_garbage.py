import gc
import time
import weakref

from agentfense_server.garbage import Garbage


class Cycle:
    def __init__(self):
        self.itself = self


def dead_cycle_of_the_oldest_generation():
    cycle = Cycle()
    gc.collect(1)
    return weakref.ref(cycle)


def test_old_cycles_are_collected_after_enough_work_and_not_before(monkeypatch):
    garbage = Garbage()
    first = dead_cycle_of_the_oldest_generation()
    assert first()
    garbage.collect_if_due()
    assert not first()

    second = dead_cycle_of_the_oldest_generation()
    garbage.collect_if_due()
    assert second()

    an_hour_of_work = time.process_time() + 3600
    monkeypatch.setattr(time, "process_time", lambda: an_hour_of_work)
    garbage.collect_if_due()
    assert not second()
