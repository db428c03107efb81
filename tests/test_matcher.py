import random
import time

import agentfense
import pytest
from wcmatch import glob

from agentfense_policies.policy_files import Presets, read_policy
from agentfense_policies.rules import Level, Rule
from agentfense_proto.errors import InvalidConfigurationError
from tests.policy_examples import CASES, policy, random_path, random_rules


def levels(rules, *paths):
    decided = policy(rules)
    return [decided.level(path).name.lower() for path in paths]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_worked_case(case):
    decided = policy(case["rules"], case.get("preset"))
    assert {path: decided.level(path).name.lower() for path in case["expect"]} == case["expect"]


@pytest.mark.parametrize(
    "rule", [["docs/**"], ["/docs/"], ["/docs"], ["docs", 0, "directory"], ["/workspace/docs"]]
)
def test_the_spellings_of_a_folder_mean_the_same(rule):
    rules = [[rule[0], "write", *rule[1:]], ["**/*.md", "read"]]
    assert levels(rules, "docs", "docs/a/b.md", "docs2", "x/docs") == ["write", "write", "none", "none"]


def test_a_leading_slash_keeps_a_none_rule_in_the_root():
    assert levels([["**/*", "read"], ["/.env", "none"]], ".env", "a/.env") == ["none", "read"]


def test_a_none_rule_covers_what_is_under_a_folder_and_other_wildcards_do_not():
    rules = [["**/*", "read"], ["/*.d", "none"], ["/*.w", "write"]]
    assert levels(rules, "a.d/x/y", "a.w", "a.w/x") == ["none", "write", "read"]


def test_patterns_are_case_sensitive():
    assert levels([["/Src/**", "read"]], "Src/a", "src/a") == ["read", "none"]


@pytest.mark.parametrize("folder", [".\n", "..\n", "\n", "a\\b", "\udcff", "*"])
def test_no_odd_name_slips_past_a_rule(folder):
    rules = [["**/*", "read"], ["**/*.key", "none"], ["**/*.md", "write"]]
    assert levels(rules, f"{folder}/a.key", f"{folder}/a.md", "a.md\n") == ["none", "write", "read"]


@pytest.mark.parametrize("pattern", ["", "  ", "../x", "a/../b", "{a/b,c}", "a" * 5000, "{1..9999}"])
def test_a_bad_pattern_is_named(pattern):
    with pytest.raises(InvalidConfigurationError) as caught:
        policy([[pattern, "read"]])
    assert repr(pattern) in caught.value.message
    assert caught.value.hint


def test_many_globstars_on_a_deep_path_do_not_backtrack():
    started = time.process_time()
    assert levels([["**/a/" * 30 + "b", "read"]], "a/" * 2000 + "c") == ["none"]
    assert time.process_time() - started < 20  # Backtracking would never end.


def test_which_folders_write_rules_make():
    rules = [["/out/**", "write"], ["logs/*", "write"], ["/a/b.txt", "write"], ["/notes.txt", "write"]]
    rules += [["/secrets/**", "write"], ["**/secrets/**", "none", 100]]
    assert policy(rules).write_folders == {"out", "logs", "a"}


def reference_level(rules, path):
    """The documented meaning, written the slow and obvious way on whole paths."""
    names = path.split("/")
    prefixes = ["/".join(names[:count]) for count in range(1, len(names) + 1)]
    ranked = []
    for index, (written, level, priority, kind) in enumerate(rules):
        pattern = written.removeprefix("./").lstrip("/")
        covers = level == "none" or kind == "directory" or pattern.endswith("**")
        while pattern.endswith("/**"):
            pattern = pattern.removesuffix("/**")
        is_literal = kind == "file" or not set("*?[{") & set(pattern)
        exact = is_literal and pattern == path
        covers |= is_literal and kind != "file"
        if level == "none" and "/" not in written and kind != "file":
            pattern, is_literal = f"**/{pattern}", False
        parts = pattern.split("/")
        fixed = len(parts) if is_literal else [bool(set("*?[{") & set(part)) for part in parts].index(True)
        by_name = bool(set("".join(parts[fixed:])) - {"*"})
        flags = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE
        if any(
            candidate == pattern if is_literal else glob.globmatch(candidate, pattern, flags=flags)
            for candidate in (prefixes if covers else [path])
        ):
            ranked.append((priority, exact, level == "none" and by_name, fixed, by_name, index, level))
    return max(ranked)[-1] if ranked else "none"


@pytest.mark.parametrize("seed", range(10))
def test_the_matcher_agrees_with_a_plain_reading_of_the_rules(seed):
    rng = random.Random(seed)
    for _ in range(30):
        rules, paths = random_rules(rng), [random_path(rng) for _ in range(20)]
        assert levels(rules, *paths) == [reference_level(rules, path) for path in paths], rules


def test_presets_hold_the_rules_that_the_published_sdk_sends():
    presets = Presets()
    assert presets.names() == agentfense.list_presets()
    for name in presets.names():
        sent = [
            Rule(rule.pattern, Level[rule.permission.name], rule.priority)
            for rule in agentfense.get_preset(name)
        ]
        assert list(presets.rules(name)) == sent


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbfrules:\r\n  - pattern: '**/*'\r\n    permission: Read\r\n",
        b'{"rules": [{"pattern": "**/*", "permission": "READ", "type": "Glob"}]}',
        "rules: [{pattern: '**/*', permission: read}]".encode("utf-16"),
    ],
)
def test_a_policy_file_loads_as_people_save_it(tmp_path, content):
    (tmp_path / "p.yaml").write_bytes(content)
    assert read_policy(tmp_path / "p.yaml") == (Rule("**/*", Level.READ),)


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ("rules: [{pattern: a, permission: read, prio: 1}]", "prio: unknown key"),
        ("[{pattern: a}]", "permission"),
        ("rules: [{pattern: '../a', permission: read}]", "../a"),
        ("rules: [{pattern: .env, permission: none}]\nrules: []", "'rules' stands twice"),
        ("rules:\n  - pattern: **/*\n", "quote"),
    ],
)
def test_a_bad_policy_file_names_its_fault(tmp_path, content, named):
    (tmp_path / "p.yaml").write_text(content)
    with pytest.raises(InvalidConfigurationError) as caught:
        read_policy(tmp_path / "p.yaml")
    assert named in str(caught.value)
    assert "p.yaml" in str(caught.value)
