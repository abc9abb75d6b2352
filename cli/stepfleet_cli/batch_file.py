"""Reads a batch: CSV or JSON Lines. A bad row is kept with its fault, so that the others run."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from stepfleet.codec import decode
from stepfleet.conversions import check_conversion
from stepfleet.errors import ConfigError
from stepfleet.runs import RunRequest
from stepfleet.validation import explain_all

MAX_BYTES = 256 << 20
MOST_TITLE_LINES = 20
DELIMITERS = ",;\t|"
NO_DELIMITER = "\x1f"
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")

_SENT_FROM_CSV = ("input", "thread_id")
_SENT_FROM_JSON = (*_SENT_FROM_CSV, "context", "metadata")


@dataclass
class Row:
    line: int
    cells: dict[str, Any] = field(default_factory=dict)
    """What the results repeat. It never has `context`, which may be secret."""
    request: dict[str, Any] = field(default_factory=dict)
    """The fields for `POST /runs`."""
    fault: str | None = None


def read_rows(path: Path) -> list[Row]:
    text = _read_text(path)
    is_json = path.suffix.lower() in JSON_SUFFIXES or text.lstrip().startswith("{")
    lines = [f"{line}\n" for line in text.split("\n")]
    rows = list(_json_rows(path, lines) if is_json else _csv_rows(path, lines))
    if not rows:
        raise ConfigError(f"{path} has no rows.")
    return rows


def _read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        fix = 'Save it as UTF-8: in a spreadsheet, as "CSV UTF-8".'
        raise ConfigError(f"{path} is not UTF-8 text. {fix}") from None
    if len(text) > MAX_BYTES:
        raise ConfigError(f"{path} is over {MAX_BYTES >> 20} MiB. Split it.")
    return text


def _json_rows(path: Path, lines: list[str]) -> Iterator[Row]:
    first = next((line.strip() for line in lines if line.strip()), "")
    if first.startswith("[") or first == "{":
        raise ConfigError(
            f"{path} is not JSON Lines, which has one whole object a line. "
            "For an array, `jq -c '.[]'` makes that."
        )
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            value = decode(line.strip())
        except ValueError as error:
            yield Row(number, fault=f"this is not JSON: {str(error).replace('line 1 ', '')}.")
            continue
        if isinstance(value, dict | str):
            fields = value if isinstance(value, dict) else {"input": value}
            yield _row(number, list(fields.items()), _SENT_FROM_JSON)
        else:
            yield Row(number, fault='this should be an object such as {"input": "..."}.')


def _csv_rows(path: Path, lines: list[str]) -> Iterator[Row]:
    csv.field_size_limit(MAX_BYTES)
    at, delimiter, header = _find_header(path, lines)
    names = [name or f"column {number}" for number, name in enumerate(header, 1)]
    reader = csv.reader(lines[at:], delimiter=delimiter, skipinitialspace=True, strict=True)
    while (line := at + reader.line_num + 1) <= len(lines):
        try:
            cells = [cell.strip() for cell in next(reader)]
        except csv.Error:
            last = min(at + reader.line_num, len(lines) - 1)
            also = f" Lines {line} to {last} are left out." if last > line else ""
            yield Row(line, fault=f'a quote is out of place. Inside quotes, write " as "".{also}')
            continue
        if any(cells[len(header) :]):
            fix = f"Put a cell that has {delimiter!r} in quotes."
            yield Row(line, fault=f"this row has more cells than the header. {fix}")
        elif any(cells) and cells != header:  # joined files repeat their header
            cells += [""] * (len(header) - len(cells))
            columns = zip(names, cells, header, strict=False)
            yield _row(
                line, [(n, cell) for n, cell, named in columns if named or cell], _SENT_FROM_CSV
            )


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The first line with an `input` cell. Whatever sets that cell apart is the delimiter."""
    for number, line in enumerate(lines[:MOST_TITLE_LINES], 1):
        # With one column, nothing tells which delimiter the file has, and none is needed.
        for delimiter in (NO_DELIMITER, *DELIMITERS):
            cells = next(csv.reader([line.strip("\n")], delimiter=delimiter, skipinitialspace=True))
            is_unsplit = len(cells) == 1 and "\t" in line  # or the tab would pass for space
            if "input" in map(_field_name, cells) and not is_unsplit:
                return number, delimiter, [cell.strip() for cell in cells]
    raise ConfigError(f"{path} needs a header row with a column named `input`.")


def _field_name(name: str) -> str:
    return "_".join(name.lower().replace("-", " ").split())


def _row(line: int, pairs: list[tuple[str, Any]], sent: tuple[str, ...]) -> Row:
    row, seen = Row(line), set()
    for given, value in pairs:
        name = _field_name(given) if _field_name(given) in sent else given
        if name in sent and name in seen:
            row.fault = f"there are two columns named {name}. Rename one."
        seen.add(name)
        if name in sent and value not in ("", None):
            row.request[name] = value
        if not (name == "context" and name in sent):
            row.cells[unused_name(name, row.cells)] = value
    if "input" not in row.request:
        row.fault = row.fault or "it has no input."
    try:
        RunRequest.model_validate({"agent": "any", **row.request})
        check_conversion(row.request, row.request)
    except ValidationError as error:
        row.fault = row.fault or " ".join(explain_all(error.errors(), RunRequest))
    except ValueError as error:
        row.fault = row.fault or str(error)
    return row


def unused_name(name: str, taken: dict[str, Any]) -> str:
    return name if name not in taken else unused_name(f"{name} ({len(taken) + 1})", taken)
