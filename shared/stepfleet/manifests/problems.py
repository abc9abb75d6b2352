"""What is wrong with a manifest, and in which field."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from stepfleet.errors import ConfigError
from stepfleet.validation import field_name

Location = tuple[str | int, ...]

MAX_SHOWN = 100


@dataclass(frozen=True, slots=True)
class Problem:
    location: Location
    message: str
    file: str | None = None
    line: int | None = None

    def to_json(self) -> dict[str, str | int | None]:
        place = {"file": self.file, "line": self.line, "field": field_name(self.location)}
        return {**place, "message": self.message}

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part)
        return ": ".join(filter(None, (place, field_name(self.location), self.message)))


class ManifestError(ConfigError):
    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = list(problems)
        lines = [str(problem) for problem in self.problems[:MAX_SHOWN]]
        if len(self.problems) > MAX_SHOWN:
            lines.append("There are more problems.")
        super().__init__("\n".join(lines), "invalid_manifest")


class Problems:
    """Gathers problems, so that an author sees all of them at once."""

    def __init__(self) -> None:
        self.found: list[Problem] = []

    def add(self, message: str, *location: str | int) -> None:
        self.found.append(Problem(location, message))

    @contextmanager
    def at(self, *location: str | int) -> Iterator[None]:
        """Keeps a `ConfigError` from inside as a problem of this field, and goes on."""
        try:
            yield
        except ManifestError as error:
            # A problem that names its file is another manifest's, and is placed already.
            self.found += [
                found if found.file else replace(found, location=(*location, *found.location))
                for found in error.problems
            ]
        except ConfigError as error:
            self.add(error.message, *location)
        if len(self.found) > MAX_SHOWN:  # each suggestion costs a search
            self.check()

    def check(self) -> None:
        if self.found:
            raise ManifestError(self.found)


@contextmanager
def at(*location: str | int) -> Iterator[None]:
    """Blames a `ConfigError` from inside on this field. Uses nest, as the fields do."""
    problems = Problems()
    with problems.at(*location):
        yield
    problems.check()
