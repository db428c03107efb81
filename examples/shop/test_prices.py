import unittest

from prices import total


class TotalTest(unittest.TestCase):
    def test_discount(self) -> None:
        self.assertEqual(total([150, 50], discount_percent=10), 180)
