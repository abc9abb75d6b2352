"""Writes a batch's results, in the order of its rows."""

import csv
import re
from collections.abc import Sequence
from typing import Any, TextIO

from stepfleet.codec import encode_strict, text_of
from stepfleet.runs import Run
from stepfleet_cli.batch_file import Row, unused_name
from stepfleet_cli.following import doubts, output_text
from stepfleet_cli.terminal import printable

_OWN_COLUMNS = ("status", "output", "error", "cost_usd", "run_id")
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"-\d+(\.\d+)?")


class Results:
    """A row is written as soon as it and all before it have ended."""

    def __init__(self, rows: Sequence[Row], file: TextIO, *, json: bool) -> None:
        self._rows = rows
        self._file = file
        self._json = json
        self._columns = dict.fromkeys(name for row in rows for name in row.cells)
        self._csv = csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n")
        self._early: dict[int, Run | None] = {}
        self._written = 0

    def add(self, index: int, run: Run | None) -> None:
        """With no run, the row has a fault."""
        self._early[index] = run
        while self._written in self._early:
            write = self._write_json if self._json else self._write_csv
            write(self._rows[self._written], self._early.pop(self._written))
            self._written += 1
        self._file.flush()

    def _write_json(self, row: Row, run: Run | None) -> None:
        if run:
            record = {**run.model_dump(), "line": row.line, "row": row.cells}
            self._file.write(encode_strict(record).decode() + "\n")

    def _write_csv(self, row: Row, run: Run | None) -> None:
        if not self._written:
            own = [unused_name(name, self._columns) for name in _OWN_COLUMNS]
            self._csv.writerow(map(as_cell, [*self._columns, *own]))
        result: list[Any] = ["invalid", "", f"line {row.line}: {row.fault}", "", ""]
        if run:
            error = " ".join(([run.error.message] if run.error else []) + doubts(run))
            result = [run.status, output_text(run), error, run.usage.cost_usd, run.id]
        self._csv.writerow(map(as_cell, [*map(row.cells.get, self._columns), *result]))


def as_cell(value: Any) -> str:
    """A spreadsheet would run text that starts like a formula. An apostrophe keeps it text."""
    if value is None:
        return ""
    text = printable(text_of(value))
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
