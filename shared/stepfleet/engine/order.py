"""Notices when the code no longer takes the steps that the log has, in the log's order.

A step's position counts steps and forks within its own branch, so it does not depend on timing:
`3.1.0` is the first step in the second branch of the fork that came fourth.
"""

from collections.abc import Iterable
from dataclasses import dataclass


class OutOfOrderError(Exception):
    """The message says what the log has."""


@dataclass(slots=True)
class Branch:
    prefix: str = ""
    taken: int = 0
    changed: bool = False
    """In a retry: whether a step that leads here was done anew."""


class Order:
    def __init__(self, recorded: Iterable[tuple[str, str]]) -> None:
        """Takes the position and path of each recorded step."""
        self._paths: dict[str, dict[int, str]] = {}
        for position, path in recorded:
            prefix = ""
            for index in position.split("."):
                self._paths.setdefault(prefix, {}).setdefault(int(index), path)
                prefix += f"{index}."
        self._lengths = {prefix: max(paths) + 1 for prefix, paths in self._paths.items()}

    def step(self, branch: Branch, path: str, recorded_at: str | None) -> str:
        """The position of the step that the branch takes next."""
        if paths := self._paths.get(branch.prefix):
            # A step that replays whole may pass over the steps beneath it that led up to it.
            while paths.get(branch.taken, "").startswith(f"{path}/"):
                branch.taken += 1
        position = f"{branch.prefix}{branch.taken}"
        if recorded_at != position:
            self.end(branch)
            if recorded_at is not None:
                raise OutOfOrderError(f"'{path}' in another place")
        branch.taken += 1
        return position

    def fork(self, branch: Branch, width: int) -> str:
        """The start of the prefixes of the new branches."""
        prefix = f"{branch.prefix}{branch.taken}."
        if prefix in self._paths:
            self.end(Branch(prefix, width))
        elif branch.taken in self._paths.get(branch.prefix, ()):
            self.end(branch)
        branch.taken += 1
        return prefix

    def end(self, branch: Branch) -> None:
        """Raises unless all that the branch recorded has been replayed."""
        if branch.taken < self._lengths.get(branch.prefix, 0):
            paths = self._paths[branch.prefix]
            next_path = paths[min(index for index in paths if index >= branch.taken)]
            raise OutOfOrderError(f"a step at '{next_path}'")
