"""Tries several changes at once, each in a fork, and commits the shortest that passes: best_of_n.py [ENDPOINT]."""

import asyncio
import sys
from pathlib import Path

from agentfense_client import AsyncSandbox

TEST = """
import unittest
from prices import discounted

class Discount(unittest.TestCase):
    def test_it_rounds_to_cents(self):
        self.assertEqual(discounted(999, percent=15), 849)
"""
ATTEMPTS = [
    "def discounted(cents, percent):\n    return cents - percent\n",
    "def discounted(cents, percent):\n    kept = 100 - percent\n    return round(cents * kept / 100)\n",
    "def discounted(cents, percent):\n    return round(cents * (1 - percent / 100))\n",
]


async def attempt(base, snapshot, code):
    # No attempt can pass by editing the tests.
    fork = await base.fork(snapshot, permissions=[{"pattern": "test_*", "permission": "read"}])
    await fork.write_file("prices.py", f"{await fork.read_file('prices.py')}\n\n{code}")
    return fork if (await fork.run("python -B -m unittest")).success else None


async def main(endpoint="localhost:9000"):
    shop = Path(__file__).with_name("shop")
    async with await AsyncSandbox.from_local(shop, "development", endpoint=endpoint, isolated=True) as base:
        # This is also the place to install dependencies, once.
        await base.write_file("test_discount.py", TEST)
        snapshot = await base.snapshot()
        forks = await asyncio.gather(*(attempt(base, snapshot, code) for code in ATTEMPTS))
        passed = {fork: await fork.diff(["prices.py"]) for fork in forks if fork}
        winner = min(passed, key=lambda fork: len(passed[fork]))
        print(f"{len(passed)} of {len(forks)} passed. The shortest:\n{passed[winner]}")
        print("Committed", *(change.path for change in await winner.commit()))


asyncio.run(main(*sys.argv[1:]))
