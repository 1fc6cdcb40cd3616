"""A file's rows, checked, in parts of a fixed size: memory does not grow with the file."""

import csv
import re
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import islice
from typing import BinaryIO

from stockroom.fields import Row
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
        self._skus = _remembered(cells.sku)
        self._quantities = _remembered(cells.quantity)
        self._prices = _remembered(cells.price)
        self._names = _remembered(partial(cells.name, encoding=self._file.encoding))
        self._parts = self._read_all()

    def read(self) -> list[Row] | None:
        """The next part, which may be empty. Each call is short."""
        return next(self._parts, None)

    def _read_all(self) -> Iterator[list[Row]]:
        sums, last = Sums(), None
        try:
            self._header = header = find_header(list(islice(self._lines(), TOP_LINES)))
            self.ignored_columns, self._currency = header.ignored, header.currency_in(header.titles)
            self._file.seek(0)
            for part in self._read_rows(islice(self._lines(), header.last_line, None), header):
                self.rows += len(part)
                sums.add(part)
                last = part[-1] if part else last
                yield part
            if self.faults:
                return
            if last is None:
                raise BadFile(header.line, "there are no rows under the header")
            if sums.are_repeated_by(last):
                raise BadFile(
                    last[0],
                    f"{shown(last[1])} adds up the rows above it, so it seems to be a row of "
                    "totals: remove the row or, if it is a product, move it up",
                )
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

    def _read_rows(self, lines: Iterator[str], header: Header) -> Iterator[list[Row]]:
        reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
        # A column with no title could hide the second half of a number in any row.
        width = -1 if header.numbers_before_untitled else len(header.titles)
        self._line = below_header = header.last_line + 1
        part: list[Row] = []
        try:
            for seen, row in enumerate(reader, 1):
                line, self._line = self._line, below_header + reader.line_num
                try:
                    if self._line - line > 1:
                        header.check_line_breaks(row)
                    if "".join(row).strip():
                        if len(row) != width:
                            self._check_width(row)
                        part.append(self._check(line, row))
                except ValueError as error:
                    if not self._holds_no_data(line, row):
                        self.faults.append(Fault(line, str(error)))
                        if len(self.faults) == MAX_FAULTS:
                            break
                if seen % PART_ROWS == 0:
                    yield part
                    part = []
        except csv.Error as error:
            raise BadFile(
                self._line,
                f"the quotes do not pair up ({error}): the file is cut short, or a quote inside "
                "a quoted cell is not doubled",
            ) from None
        yield part

    def _check(self, line: int, row: list[str]) -> Row:
        places = self._header.places
        # A short row is never padded, as the header may have thousands of columns.
        length = len(row)
        sku = self._skus(row[at] if (at := places["sku"]) < length else "")
        quantity = self._quantities(row[at] if (at := places["quantity"]) < length else "")
        name = self._names(row[at]) if (at := places.get("name", length)) < length else None
        price = None
        if (at := places.get("price", length)) < length:
            price, currency = self._prices(row[at])
            self._agree(currency)
        if price and (at := places.get("currency", length)) < length:
            self._agree(cells.currency(row[at]))
        return line, sku, quantity, name, price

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
