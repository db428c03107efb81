"""`python -m bench.run [PART...]`: prints the tables of the performance page, and fails if a target is missed."""

import sys
import tempfile
from pathlib import Path

from bench import commands, density, docker, files, interfaces, neighbours, network, review, transfers
from bench.setting import Setting
from bench.timing import HEADER

# Those that remove many files come last: for minutes after, ext4 without a journal is slow to make new ones.
PARTS = (transfers, files, commands, network, docker, neighbours, review, density, interfaces)


def main(*names):
    by_name = {part.__name__.removeprefix("bench."): part for part in PARTS}
    if unknown := set(names) - by_name.keys():
        sys.exit(f"There is no part {min(unknown)!r}. The parts are {', '.join(by_name)}.")
    missed = False
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
        setting = Setting(Path(scratch))
        for name in names or by_name:
            print(f"\n### {name.capitalize()}\n\n{getattr(by_name[name], 'HEADER', HEADER)}")
            for row in by_name[name].rows(setting):
                print(row, flush=True)
                missed |= row.is_missed
    sys.exit(missed)


if __name__ == "__main__":
    main(*sys.argv[1:])
