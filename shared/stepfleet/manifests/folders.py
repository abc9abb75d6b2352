"""The manifests and skills on disk. A file is read again only when it has changed."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from stepfleet.errors import ConfigError, suggest
from stepfleet.file_access import describe_read_error, path_exists
from stepfleet.manifests.files import SUFFIXES, Draft, read_draft
from stepfleet.manifests.problems import ManifestError, Problem
from stepfleet.manifests.skills import SKILLS_FOLDER, Skill, read_skill

AGENTS_FOLDER = Path("agents")

Stamp = tuple[int, int, int] | None
Stamps = dict[str, Stamp]
"""By path, the state of each file and folder that a result rests on."""


def stamp(path: Path | str) -> Stamp:
    try:
        status = os.stat(path)  # noqa: PTH116 - on every submission, where Path costs double
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns, status.st_size


def unchanged(stamps: Stamps) -> bool:
    return all(stamp(path) == before for path, before in stamps.items())


@dataclass(frozen=True)
class Stamped[T]:
    value: T
    stamps: Stamps


@dataclass
class Layer:
    source: str
    stamps: Stamps
    drafts: dict[str, Stamped[Draft]] = field(default_factory=dict)


class Folders:
    """Its methods read the disk, so a service calls them in a thread."""

    def __init__(self, overrides: Path | None) -> None:
        self._overrides = overrides
        self._drafts: dict[Path, Stamped[Draft]] = {}
        self._skills: dict[Path, Stamped[Skill | ManifestError]] = {}

    def layers(self, tenant: str) -> list[Layer]:
        """In the order in which they are searched."""
        layers = [self._layer("bundled", AGENTS_FOLDER)]
        if root := self._overrides:
            layers += [self._layer("override", root), self._layer("tenant_override", root / tenant)]
        # Read in the opposite order, so that an error names `root` before its subdirectory.
        return layers[::-1]

    def skills(self) -> dict[str, Stamped[Skill | ManifestError]]:
        paths = [p for each in _list_directory(SKILLS_FOLDER) for p in _find_skill_files(each)]
        skills: dict[str, Stamped[Skill | ManifestError]] = {}
        for path, found in _read(paths, self._skills, _skill_or_error):
            name = found.value.name if isinstance(found.value, Skill) else path.parent.name
            if name in skills:
                [other] = skills[name].stamps
                found = Stamped(ManifestError([_twice(path, other)]), found.stamps)
            skills[name] = found
        return skills

    def _layer(self, source: str, folder: Path) -> Layer:
        layer = Layer(source, {str(folder): stamp(folder)})
        for path, found in _read(manifests_in(folder), self._drafts, read_draft):
            draft = found.value
            if other := layer.drafts.get(draft.name):
                both = other.stamps | found.stamps
                found = Stamped(named_twice(draft, path, next(iter(both))), both)
            layer.drafts[draft.name] = found
        return layer


def manifests_in(folder: Path) -> list[Path]:
    paths = _list_directory(folder)
    return [path for path in paths if path.suffix.lower() in SUFFIXES and _may_be_file(path)]


def named_twice(draft: Draft, path: Path, other: str) -> Draft:
    return replace(draft, problems=[*draft.problems, _twice(path, other)])


def skill_among(skills: Mapping[str, Stamped[Skill | ManifestError]], name: str) -> Stamped[Skill]:
    if name not in skills:
        raise ConfigError(f"unknown skill {name!r}. {suggest(name, skills)}")
    if isinstance(skill := skills[name].value, ManifestError):
        raise ManifestError(skill.problems)
    return Stamped(skill, skills[name].stamps)


def _list_directory(directory: Path) -> list[Path]:
    """Returns the sorted entries of `directory` that are not hidden, or none if it is missing.

    Raises `ManifestError` if it is unreadable. `Path.glob` would treat it as empty, and a run
    would get the manifest that the directory overrides.
    """
    try:
        return sorted(path for path in directory.iterdir() if not path.name.startswith("."))
    except FileNotFoundError, NotADirectoryError:
        return []
    except OSError as error:
        raise ManifestError([Problem((), describe_read_error(error), str(directory))]) from None


def _may_be_file(path: Path) -> bool:
    try:
        return path_exists(path) and path.is_file()
    except OSError:  # reading it reports the cause
        return True


def _find_skill_files(directory: Path) -> list[Path]:
    try:
        return [path for path in _list_directory(directory) if path.name.lower() == "skill.md"]
    except ManifestError:  # reading this path reports the cause, and fails only this skill
        return [directory / "SKILL.md"]


def _read[T](
    paths: Iterable[Path], known: dict[Path, Stamped[T]], read: Callable[[Path], T]
) -> Iterable[tuple[Path, Stamped[T]]]:
    for path in paths:
        stamps = {str(path): stamp(path)}
        if path not in known or known[path].stamps != stamps:
            known[path] = Stamped(read(path), stamps)
        yield path, known[path]


def _skill_or_error(path: Path) -> Skill | ManifestError:
    try:
        return read_skill(path)
    except ManifestError as error:
        return error


def _twice(path: Path, other: str) -> Problem:
    return Problem((), f"has the same name as {other}. Rename one.", str(path))
