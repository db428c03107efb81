"""Matches all of a policy's patterns at once, one name of a path at a time."""

from collections.abc import Iterable, Sequence

from agentfense_policies.patterns import NameTest, Pattern

_MAX_STATES = 4096

Position = tuple[int, int]
"""A pattern's index, and that of its next step."""


class State:
    """How far each pattern has got. Most names of a tree lead to the same few states, which are made once."""

    def __init__(self, automaton: "Automaton", positions: frozenset[Position]) -> None:
        self.positions = positions
        self.matched: list[int] = []
        """The patterns that match the path so far."""
        self._automaton = automaton
        self._staying: list[Position] = []
        self._by_name: dict[str, list[Position]] = {}
        self._by_test: list[tuple[NameTest, Position]] = []
        self.next: dict[tuple[object, ...], State] = {}
        for index, step in positions:
            steps = automaton.patterns[index].steps
            if step == len(steps):
                self.matched.append(index)
            elif (test := steps[step]) is None:
                self._staying.append((index, step))
            elif isinstance(test, str):
                self._by_name.setdefault(test, []).append((index, step + 1))
            else:
                self._by_test.append((test, (index, step + 1)))

    def after(self, name: str) -> "State":
        passed = [position for test, position in self._by_test if test(name)]
        key = (name, *passed) if name in self._by_name else tuple(passed)
        if (state := self.next.get(key)) is None:
            state = self._automaton.state([*self._staying, *self._by_name.get(name, ()), *passed])
            self.next[key] = state
        return state


class Automaton:
    def __init__(self, patterns: Sequence[Pattern]) -> None:
        self.patterns = patterns
        self._states: dict[frozenset[Position], State] = {}
        self.start = self.state((index, 0) for index in range(len(patterns)))

    def state(self, reached: Iterable[Position]) -> State:
        positions = set()
        for index, step in reached:
            steps = self.patterns[index].steps
            positions.add((index, step))
            while step < len(steps) and steps[step] is None:  # `**` may also stand for no name at all.
                step += 1
                positions.add((index, step))
        if len(self._states) > _MAX_STATES:  # A command chooses its names, and must not fill the memory.
            forgotten, self._states = self._states, {}
            for state in [*forgotten.values(), self.start]:
                state.next = {}
        key = frozenset(positions)
        return self._states.get(key) or self._states.setdefault(key, State(self, key))
