"""Policies in files: the built-in presets and an operator's own."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from agentfense_policies.documents import AnyCase, Section, read_document, validate
from agentfense_policies.policy import policy_for
from agentfense_policies.rules import PRESETS_FOLDER, Level, PatternType, Rule
from agentfense_proto.errors import InvalidConfigurationError, UnknownPresetError


class _WrittenRule(Section):
    pattern: str
    permission: Annotated[Literal["none", "view", "read", "write"], AnyCase]
    priority: int = Field(0, ge=-(2**31), lt=2**31)
    type: Annotated[Literal["glob", "directory", "file"], AnyCase] = "glob"
    ask: Annotated[Literal["none", "read", "write"], AnyCase] = "none"


class _PolicyFile(Section):
    rules: list[_WrittenRule]


def read_policy(path: Path) -> tuple[Rule, ...]:
    """The file holds a list of rules, alone or under the key `rules`."""
    document = read_document(path)
    if isinstance(document, list):
        document = {"rules": document}
    rules = tuple(
        Rule(
            rule.pattern,
            Level[rule.permission.upper()],
            rule.priority,
            PatternType[rule.type.upper()],
            Level[rule.ask.upper()],
        )
        for rule in validate(_PolicyFile, document, str(path)).rules
    )
    try:
        policy_for(rules)
    except InvalidConfigurationError as error:
        raise InvalidConfigurationError(f"{path}: {error.message}", hint=error.hint) from None
    return rules


class Presets:
    """Each preset is named after its file."""

    def __init__(self, operator_folders: Iterable[Path] = ()) -> None:
        self._rules: dict[str, tuple[Rule, ...]] = {}
        for folder in (PRESETS_FOLDER, *operator_folders):
            if not folder.is_dir():
                raise InvalidConfigurationError(f"The preset folder {folder} does not exist")
            for path in sorted(folder.iterdir()):
                if path.suffix.lower() in (".yaml", ".yml", ".json") and not path.name.startswith("."):
                    self._add(path)

    def _add(self, path: Path) -> None:
        if path.stem in self._rules:
            raise InvalidConfigurationError(
                f"{path}: there is already a preset named {path.stem!r}", hint="Rename the file."
            )
        self._rules[path.stem] = read_policy(path)

    def names(self) -> list[str]:
        return sorted(self._rules)

    def rules(self, name: str) -> tuple[Rule, ...]:
        if name not in self._rules:
            raise UnknownPresetError(preset=name, examples=self.names())
        return self._rules[name]
