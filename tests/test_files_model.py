"""Random work across several sandboxes, compared with a plain dictionary."""

import random

import agentfense
import pytest

from agentfense_policies.rules import Level
from tests.harness import RESULTS_ONLY, output
from tests.policy_examples import policy

pytestmark = [pytest.mark.every_runtime, pytest.mark.any_image]

FOLDERS = ["a", "b", "c"]
FILES = ["x", "y", "id.key", "v.lock"]
RULES = [
    [["**/*", "write"]],
    [["**/*", "write"]],
    [["**/*", "write"], ["**/*.key", "none"]],
    [["**/*", "write"], ["**/*.lock", "read"]],
]


class Model:
    def __init__(self, harness, rng):
        self.harness, self.rng = harness, rng
        self.files = {}
        first = harness.sandbox({}, None, RULES[0], labels=RESULTS_ONLY)
        self.owner = first
        self.sandboxes = [(first, RULES[0])] + [(self.new_sandbox(rules), rules) for rules in RULES[1:]]
        self.steps = 0

    def new_sandbox(self, rules):
        return self.harness.sandbox(None, None, rules, on=self.owner, labels=RESULTS_ONLY)

    def folder(self, least=0):
        return "/".join(self.rng.choices(FOLDERS, k=self.rng.randint(least, 2)))

    def path(self):
        return f"{self.folder()}/{self.rng.choice(FILES)}".lstrip("/")

    def content(self):
        self.steps += 1
        return f"{self.steps:04}"  # All of one size, so that no size gives a change away.

    def under(self, folder):
        return [path for path in self.files if path.startswith(f"{folder}/")]

    def upload(self, *_):
        path = self.path()
        self.files[path] = self.content()
        self.owner.write_file(path, self.files[path])

    def write(self, sandbox, level):
        path, content = self.path(), self.content()
        how = self.rng.choice(["echo -n {0} > {1}", "echo -n {0} > new; mv -f new {1} || ! rm new"])
        result = sandbox.run(f"mkdir -p $(dirname {path}); {how.format(content, path)}")
        assert (result.exit_code == 0) == (level(path) is Level.WRITE), result
        if result.exit_code == 0:
            self.files[path] = content

    def append(self, sandbox, level):
        if level(path := self.path()) is Level.WRITE and path in self.files:
            output(sandbox, f"echo -n + >> {path}")
            self.files[path] += "+"

    def remove(self, sandbox, level):
        target = self.rng.choice([self.path(), self.folder(1)])
        sandbox.run(f"rm -rf {target}")
        for path in [target, *self.under(target)]:
            if level(path) is Level.WRITE:
                self.files.pop(path, None)

    def rename_file(self, sandbox, level):
        old, new = self.path(), self.path()
        if old in self.files and old != new and level(old) is level(new) is Level.WRITE:
            output(sandbox, f"mkdir -p $(dirname {new}) && mv {old} {new}")
            self.files[new] = self.files.pop(old)

    def rename_folder(self, sandbox, level):
        old, new = self.folder(1), self.folder(1)
        moved = [path for path in self.under(old) if level(path) is not Level.NONE]
        nested = f"{new}/".startswith(f"{old}/") or old.startswith(f"{new}/")
        if not moved or nested or any(level(path) is Level.READ for path in moved + self.under(new)):
            return
        output(sandbox, f"rm -rf {new} && mkdir -p $(dirname {new}) && mv -T {old} {new}")
        for path in self.under(new):
            if level(path) is Level.WRITE:
                del self.files[path]
        for path in moved:
            self.files[new + path.removeprefix(old)] = self.files.pop(path)

    def look(self, sandbox, level):
        lines = output(sandbox, "grep -r '' . | cut -c3-").splitlines()
        visible = {path: content for path, content in self.files.items() if level(path) is not Level.NONE}
        assert dict(line.split(":") for line in lines) == visible

    def download(self, *_):
        if (path := self.path()) in self.files:
            assert self.owner.read_file(path) == self.files[path]
        else:
            with pytest.raises(agentfense.SandboxError, match="was not found"):
                self.owner.read_file(path)

    def leave_a_process(self, sandbox, _):
        output(sandbox, "sleep 1000 &")

    def restart(self, sandbox, _):
        sandbox.stop().start()

    def step(self):
        actions = {
            self.upload: 4,
            self.write: 8,
            self.append: 3,
            self.remove: 3,
            self.rename_file: 4,
            self.rename_folder: 5,
            self.look: 3,
            self.download: 3,
            self.leave_a_process: 0.3,
            self.restart: 0.7,
        }
        index = self.rng.randrange(len(self.sandboxes))
        for action in self.rng.choices(list(actions), list(actions.values()), k=self.rng.randint(1, 4)):
            sandbox, rules = self.sandboxes[index]
            action(sandbox, policy(rules).level)


@pytest.mark.parametrize("seed", range(8))
def test_sandboxes_and_uploads_agree_with_a_dictionary(harness, seed):
    model = Model(harness, random.Random(seed))
    for _ in range(120):
        model.step()
    for sandbox, rules in model.sandboxes:
        model.look(sandbox, policy(rules).level)
    assert harness.files(model.owner.codebase_id) == model.files
    assert harness.kept(model.owner.codebase_id) == []
