"""Telling a row of totals from a product: by its word or, in any language, by its sums."""

import math

from stockroom.fields import Row

_WORDS = {
    *("total", "totals", "subtotal", "sub-total", "grand total", "sum", "totale", "totali"),
    *("subtotale", "totales", "totais", "suma", "soma", "totaux", "somme", "sous-total"),
    *("summe", "gesamt", "gesamtsumme", "zwischensumme", "endsumme", "insgesamt"),
    *("gesamtergebnis", "totaal", "subtotaal", "eindtotaal", "totalt", "summa", "totalsumma"),
    *("i alt", "ialt", "samtals", "yhteensä", "yhteensa", "kokku", "kopā", "iš viso"),
    *("razem", "ogółem", "łącznie", "celkem", "spolu", "skupaj", "ukupno", "összesen", "osszesen"),
    *("toplam", "jumlah", "σύνολο", "итого", "всего", "разом", "общо"),
    *("合計", "合计", "總計", "总计", "합계", "المجموع"),
}


def means_total(text: str) -> bool:
    return text.lower().rstrip(": ") in _WORDS


class Sums:
    """Of the rows so far, to tell whether the last of them adds up the others."""

    def __init__(self) -> None:
        self._rows = self._units = 0
        self._prices = self._value = 0.0

    def add(self, rows: list[Row]) -> None:
        self._rows += len(rows)
        for _, _, quantity, _, price in rows:
            self._units += quantity
            if price:
                self._prices += float(price)
                self._value += float(price) * quantity

    def are_repeated_by(self, last: Row) -> bool:
        """One matching sum is often chance, so it takes more than that."""
        _, sku, quantity, name, price = last
        if self._rows < 3 or self._units != 2 * quantity or not quantity:
            return False
        if len(sku) < 4 or any(map(str.isdigit, sku)):
            return False
        amount = float(price or 0)
        sums = self._prices - amount, self._value - amount * quantity
        return means_total(name or "") or any(
            amount and math.isclose(amount, each, abs_tol=0.005) for each in sums
        )
