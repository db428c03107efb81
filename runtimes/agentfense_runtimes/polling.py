"""Waits on descriptors. Unlike select, poll takes descriptors of any number."""

import select


def poller(*descriptors: int) -> "select.poll":
    poll = select.poll()
    for descriptor in descriptors:
        poll.register(descriptor, select.POLLIN)
    return poll


def is_readable(*descriptors: int) -> bool:
    return bool(poller(*descriptors).poll(0))
