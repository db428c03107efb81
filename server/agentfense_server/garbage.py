"""Gives back the memory of what is gone.

Sandboxes and codebases are cycles, and most live long enough to reach the collector's oldest generation. Python
visits that one so seldom that thousands of dead ones would wait there.
"""

import gc
import time

from agentfense_runtimes import kernel

_WORK_FOR_EACH_COLLECTION = 100
"""A full collection stops every thread, so it gets a hundredth of the server's CPU time, and an idle server none."""


class Garbage:
    def __init__(self) -> None:
        self._due = 0.0

    def collect_if_due(self) -> None:
        if time.process_time() < self._due:
            return
        began = time.thread_time()
        gc.collect()
        kernel.return_free_memory()
        self._due = time.process_time() + _WORK_FOR_EACH_COLLECTION * (time.thread_time() - began)
