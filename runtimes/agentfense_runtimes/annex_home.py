"""The $HOME of an annex. Tools obey the dot files that they find there unasked, so it has none of its sandbox's."""

import itertools
import os
from pathlib import Path

from agentfense_runtimes import kernel, layout

_MAX_LINKS = 1000
# It runs inside, as the commands' user, so it can reach no more than they can.
HAND_BACK = f"""
for name in * .[!.]* ..?*; do
    [ -e "./$name" ] || [ -L "./$name" ] || continue
    [ "$(readlink "./$name")" != "{layout.SANDBOXS_HOME}/$name" ] || continue
    cp -a --remove-destination "./$name" {layout.SANDBOXS_HOME}/ || failed=1
done
exit ${{failed-0}}
"""


class AnnexHome:
    """What a command would have to name, such as ~/venv, is there as a link."""

    def __init__(self, folder: Path, sandboxs_home: int, uid: int) -> None:
        self._folder = folder
        folder.mkdir(0o700, parents=True)
        listing = kernel.open_beneath(sandboxs_home, "", os.O_RDONLY | os.O_DIRECTORY)
        try:
            with os.scandir(listing) as entries:
                names = [entry.name for entry in itertools.islice(entries, _MAX_LINKS)]
        finally:
            os.close(listing)
        self._links = {name for name in names if not name.startswith(".")}
        for name in self._links:
            (folder / name).symlink_to(f"{layout.SANDBOXS_HOME}/{name}")
        os.chown(folder, uid, uid)

    def mount(self) -> int:
        return kernel.clone_mount(str(self._folder))

    def may_have_news(self) -> bool:
        with os.scandir(self._folder) as entries:
            return any(entry.name not in self._links or not entry.is_symlink() for entry in entries)
