import gc
import sys
import weakref

from agentfense_server.garbage import Garbage


class Cycle:
    def __init__(self, blocks):
        self.itself, self.held = self, [object() for _ in range(blocks)]


def dead_in_the_oldest_generation(blocks):
    cycle = Cycle(blocks)
    gc.collect(1)
    return weakref.ref(cycle)


def test_old_cycles_are_collected_once_the_heap_has_grown_and_not_before():
    garbage = Garbage()
    for _ in range(2):
        small = dead_in_the_oldest_generation(100)
        garbage.collect_if_grown()
        assert small()

        large = dead_in_the_oldest_generation(sys.getallocatedblocks() // 2)
        garbage.collect_if_grown()
        assert not small()
        assert not large()
