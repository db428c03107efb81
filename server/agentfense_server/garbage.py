"""Gives back the memory of what is gone.

Sandboxes and codebases are cycles, and most live long enough to reach the collector's oldest generation. Python
visits that one so seldom that thousands of dead ones would wait there.
"""

import gc
import sys

from agentfense_runtimes import kernel

_GROWTH_BETWEEN_COLLECTIONS = 1.25
"""A full collection stops every thread, for a time that grows with the heap. So a larger heap gets fewer."""


class Garbage:
    def __init__(self) -> None:
        self._live_blocks = sys.getallocatedblocks()

    def collect_if_grown(self) -> None:
        if sys.getallocatedblocks() > self._live_blocks * _GROWTH_BETWEEN_COLLECTIONS:
            gc.collect()
            kernel.return_free_memory()
            self._live_blocks = sys.getallocatedblocks()
