"""A file's rows, checked, in parts of a fixed size: memory does not grow with the file."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import islice
from typing import BinaryIO

from stockroom.sheets import cells, text
from stockroom.sheets.currencies import Currency
from stockroom.sheets.faults import MAX_FAULTS, BadFile, Fault, shown
from stockroom.sheets.header import TOP_LINES, Header, find_header
from stockroom.sheets.totals import Sums

# Orders for a part's products wait while it is added, so parts are small.
PART_ROWS = 1000
_LONGEST_ROW = 2**16
_remembered = lru_cache(maxsize=256)  # The files with the most rows repeat short cells.

_SPLIT = {
    "quantity": re.compile(r"\D*[0-9]+,[0-9]{3}(\.[0-9]+)?\D*"),
    "price": re.compile(r"\D*[0-9.]+,[0-9]{1,3}(\.[0-9]+)?\D*"),
}


@dataclass
class Part:
    """Consecutive rows, by column. `names` and `prices` are empty if the file has none."""

    lines: list[int] = field(default_factory=list)
    skus: list[str] = field(default_factory=list)
    quantities: list[int] = field(default_factory=list)
    names: list[str | None] = field(default_factory=list)
    prices: list[str | None] = field(default_factory=list)


class Sheet:
    """Call `read` until it gives None, then look at `faults`: with any, no part may be used.

    Making one goes through the whole file, and may raise NotText.
    """

    def __init__(self, file: BinaryIO) -> None:
        self.faults: list[Fault] = []
        self.rows = 0
        self.ignored_columns: list[str] = []
        self._file = text.as_text(file)
        self._line = 0  # where the row that is being read begins
        self._ends_in_break = True
        self._currency: Currency | None = None
        self._sums = Sums()
        self._last_part = Part()
        self._skus = _remembered(cells.sku)
        self._quantities = _remembered(cells.quantity)
        self._prices = _remembered(cells.price)
        self._names = _remembered(partial(cells.name, encoding=self._file.encoding))
        self._parts = self._read_all()

    def read(self) -> Part | None:
        """The next part, which may be empty. Each call is short."""
        return next(self._parts, None)

    def _read_all(self) -> Iterator[Part]:
        try:
            self._header = header = find_header(list(islice(self._lines(), TOP_LINES)))
            self.ignored_columns, self._currency = header.ignored, header.currency_in(header.titles)
            self._file.seek(0)
            yield from self._read_rows(islice(self._lines(), header.last_line, None), header)
            if not self.faults:
                self._check_last_row()
        except BadFile as error:
            self.faults.append(error.fault)

    def _lines(self) -> Iterator[str]:
        size = 0
        for number, line in enumerate(iter(partial(self._file.readline, _LONGEST_ROW + 1), ""), 1):
            # The csv module bounds a cell, but not a row of many cells with line breaks in them.
            size = len(line) + (size if 0 < self._line < number else 0)
            if size > _LONGEST_ROW:
                raise BadFile(
                    self._line or number,
                    f"the row is over {_LONGEST_ROW} characters long: a quote is never closed, or "
                    "curl's -d has removed the line breaks, which --data-binary keeps",
                )
            self._ends_in_break = line[-1] == "\n"
            # Files that were joined end to end have a byte-order mark in the middle.
            yield line.lstrip("\ufeff")

    def _read_rows(self, lines: Iterator[str], header: Header) -> Iterator[Part]:
        reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
        # A column with no title could hide the second half of a number in any row.
        width = -1 if header.numbers_before_untitled else len(header.titles)
        self._line = below_header = header.last_line + 1
        part, seen = Part(), 0
        try:
            for row in reader:
                line, self._line = self._line, below_header + reader.line_num
                try:
                    if self._line - line > 1:
                        header.check_line_breaks(row)
                    if "".join(row).strip():
                        if len(row) != width:
                            self._check_width(row)
                        self._add(part, line, row)
                except ValueError as error:
                    if not self._holds_no_data(line, row):
                        self.faults.append(Fault(line, str(error)))
                        if len(self.faults) == MAX_FAULTS:
                            break
                if (seen := seen + 1) == PART_ROWS:
                    yield self._finish(part)
                    part, seen = Part(), 0
        except csv.Error as error:
            raise BadFile(
                self._line,
                f"the quotes do not pair up ({error}): the file is cut short, or a quote inside "
                "a quoted cell is not doubled",
            ) from None
        yield self._finish(part)

    def _add(self, part: Part, line: int, row: list[str]) -> None:
        places = self._header.places
        # A short row is never padded, as the header may have thousands of columns.
        length = len(row)
        sku = self._skus(row[at] if (at := places["sku"]) < length else "")
        quantity = self._quantities(row[at] if (at := places["quantity"]) < length else "")
        if len(places) > 2:
            name = price = None
            if places.get("name", length) < length:
                name = self._names(row[places["name"]])
            if places.get("price", length) < length:
                price, currency = self._prices(row[places["price"]])
                self._agree(currency)
                if price and places.get("currency", length) < length:
                    self._agree(cells.currency(row[places["currency"]]))
            part.names.append(name)
            part.prices.append(price)
        part.lines.append(line)
        part.skus.append(sku)
        part.quantities.append(quantity)

    def _agree(self, currency: Currency | None) -> None:
        if currency:
            self._currency = (self._currency or currency).narrowed_by(currency)

    def _check_width(self, row: list[str]) -> None:
        """Empty cells at the end may be missing or spare, unless that could shift a value."""
        header = self._header
        width, length = len(header.titles), len(row)
        for column, place in header.numbers if length > width else header.numbers_before_untitled:
            if place + 1 < length and row[place + 1][:1].isdigit():
                number = f"{row[place]},{row[place + 1]}"
                if len(number) < 80 and _SPLIT[column].fullmatch(number):
                    raise ValueError(
                        f"the {column} may be {shown(number)}, split in two at its comma: "
                        "put it in quotes, or give the row as many cells as the header"
                    )
        if length < header.titled_width and not self._ends_in_break:
            raise ValueError(
                f"the file ends after {length} of this row's {width} cells: it seems cut short"
            )
        if length > width and cells.trim("".join(row[width:])):
            raise ValueError(
                f"the row has {length} cells, but the header has {width}: "
                f"put quotes around a value that holds {header.delimiter!r}"
            )

    def _finish(self, part: Part) -> Part:
        self.rows += len(part.lines)
        if part.lines:
            self._sums.add(part.quantities, part.prices)
            self._last_part = part
        return part

    def _check_last_row(self) -> None:
        if not self.rows:
            raise BadFile(self._header.line, "there are no rows under the header")
        last = self._last_part
        sku, quantity = last.skus[-1], last.quantities[-1]
        if last.names and self._sums.are_repeated_by(
            sku, quantity, last.names[-1], last.prices[-1]
        ):
            raise BadFile(
                last.lines[-1],
                f"{shown(sku)} adds up the rows above it, so it seems to be a row of totals: "
                "remove the row or, if it is a product, move it up",
            )

    def _holds_no_data(self, line: int, row: list[str]) -> bool:
        """An empty row, a comment or the header once more, which must keep the currency."""
        filled = [value for cell in row if (value := cells.trim(cell))]
        if len(filled) == 1 and "\n" not in filled[0]:
            return filled[0] == "#" or filled[0].startswith("# ")
        if not filled or not self._header.is_repeated_by(row):
            return not filled
        try:
            self._agree(self._header.currency_in(row))
        except ValueError as error:
            raise BadFile(line, str(error)) from None
        return True
