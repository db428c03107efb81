"""Worked and random policies, for the tests of the matcher and of real sandboxes."""

import json
from pathlib import Path

from agentfense_policies.policy import Policy
from agentfense_policies.policy_files import Presets
from agentfense_policies.rules import Level, PatternType, Rule

CASES = json.loads(Path(__file__).with_name("policy-cases.json").read_text())

FOLDERS = ["src", "docs", "secrets", ".git", "a b"]
FILES = ["a.py", "b.md", "id.key", ".env", "test_x.py", "[id].tsx"]
_WILD_NAMES = ["*", "**", "**", "*.py", "*.{md,key}", "test_*", "?.py", "[a-d]*", ".*"]


def policy(rules, preset=None):
    own = [
        Rule(pattern, Level[level.upper()], *rest[:1], *(PatternType[kind.upper()] for kind in rest[1:]))
        for pattern, level, *rest in rules
    ]
    return Policy([*(Presets().rules(preset) if preset else ()), *own])


def random_path(rng):
    return "/".join([*rng.choices(FOLDERS, k=rng.randint(0, 3)), rng.choice(FILES)])


def random_rules(rng):
    rules = [["**/*", rng.choice(["view", "read", "write"]), 0, "glob"]] if rng.random() < 0.7 else []
    for _ in range(rng.randint(1, 6)):
        kind = rng.choices(["glob", "directory", "file"], [8, 1, 1])[0]
        if kind == "file":
            pattern = random_path(rng)
        elif kind == "directory":
            pattern = "/" + "/".join(rng.choices(FOLDERS, k=rng.randint(1, 2)))
        else:
            last = rng.choice([*_WILD_NAMES, *FOLDERS, *FILES[:-1]])
            names = [*rng.choices([*FOLDERS, "**", "**", "*"], k=rng.randint(0, 2)), last]
            pattern = rng.choice(["", "", "/", "./"]) + "/".join(names)
        rules.append([pattern, rng.choice(["none", "view", "read", "write"]), rng.choice([0, 0, 0, 5]), kind])
    return rules
