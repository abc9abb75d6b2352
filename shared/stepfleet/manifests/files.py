"""Reads manifests."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stepfleet.codec import decode
from stepfleet.manifests.documents import Document, errors_of, read_text
from stepfleet.manifests.problems import Location, ManifestError, Problem
from stepfleet.manifests.schema import Manifest, Metadata, Spec
from stepfleet.manifests.yaml_values import Node

SUFFIXES = (".yaml", ".yml", ".json")


@dataclass(frozen=True)
class Draft:
    """A manifest as it was written, right or wrong."""

    manifest: Manifest
    """Without its faulty fields, so that the rest can still be built and checked."""
    document: Document | None = None
    problems: list[Problem] = field(default_factory=list)
    left_out: list[Location] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.manifest.metadata.name

    def with_problems_of_build(self, found: list[Problem]) -> list[Problem]:
        """All the problems in the order of their lines, but for those that only follow."""
        own = [
            each
            for each in found
            if not each.file and not any(_overlap(each.location, gap) for gap in self.left_out)
        ]
        placed = self.document.place(own) if self.document else own
        ours = sorted([*self.problems, *placed], key=lambda each: each.line or 0)
        return list(dict.fromkeys([*ours, *(each for each in found if each.file)]))


def read_manifest(path: Path | str) -> Manifest:
    """Checks the fields alone. `build_agent` checks what they name."""
    return Document.parse(read_text(Path(path)), str(path)).validate(Manifest)


def read_draft(path: Path) -> Draft:
    """Never raises. A file with no usable `metadata.name` goes by the name of the file."""
    try:
        return as_draft(Document.parse(read_text(path), str(path)), path.stem)
    except ManifestError as error:
        return Draft(_around(Spec(), path.stem), None, error.problems, [()])


def stored_draft(name: str, version: int, stored: bytes) -> Draft:
    """A version that a tenant has published. A later release may refuse what an earlier took."""
    document = Document(f"{name} (version {version})", Node.of(decode(stored)))
    return as_draft(document, name)


def as_draft(document: Document, name: str) -> Draft:
    value, problems = document.examine(Manifest)
    if not problems:
        return Draft(Manifest.model_validate(value), document)
    written = document.root.nearest(("metadata", "name")).content
    name = written if isinstance(written, str) and isinstance(value, dict) and written else name
    spec = value.get("spec") if isinstance(value, dict) else None
    if not isinstance(spec, dict):
        return Draft(_around(Spec(), name), document, problems, [()])
    left_out: list[Location] = []
    while errors := errors_of(Spec, spec):
        for location in {_removable(error) for error in errors}:
            left_out.append(("spec", *location))
            _remove(spec, location)
    return Draft(_around(Spec.model_validate(spec), name), document, problems, left_out)


def _around(spec: Spec, name: str) -> Manifest:
    metadata = Metadata.model_construct(name=name)
    return Manifest(apiVersion="orchestrator/v1", kind="Agent", metadata=metadata, spec=spec)


def _removable(error: Any) -> Location:
    """A list goes whole, since the places of its other items would shift."""
    location: Location = error["loc"][:-1] if error["type"] == "missing" else error["loc"]
    return location[: next((i for i, part in enumerate(location) if isinstance(part, int)), None)]


def _remove(fields: dict[Any, Any], location: Location) -> None:
    if not location:
        fields.clear()
    elif isinstance(inner := fields.get(location[0]), dict) and location[1:]:
        if location[1] in inner:
            _remove(inner, location[1:])
        else:  # pydantic also puts the names of a union's members in a location
            del fields[location[0]]
    else:
        fields.pop(location[0], None)


def _overlap(one: Location, other: Location) -> bool:
    return one[: len(other)] == other[: len(one)]
