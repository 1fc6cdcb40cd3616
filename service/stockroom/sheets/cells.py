"""Single values. Each function raises a ValueError that says what is wrong with its cell."""

import re
import unicodedata
from decimal import Decimal

from stockroom.fields import MAX_UNITS, SKU_PATTERN, SKU_RULE
from stockroom.sheets import currencies
from stockroom.sheets.currencies import Currency
from stockroom.sheets.faults import shown
from stockroom.sheets.totals import means_total

# Unicode has no spaces, and no invisible marks that matter here, past the ideographic space.
_SPACES = "".join(filter(str.isspace, map(chr, range(0x3001))))
_INVISIBLE = "".join(c for c in map(chr, range(0x3001)) if unicodedata.category(c) == "Cf")
_PADDING = f"{_SPACES}{_INVISIBLE}\x1a"  # DOS ends a file with the last
_SKU = re.compile(SKU_PATTERN).fullmatch
# How exports keep a spreadsheet from turning 00123 into 123.
_KEPT_AS_TEXT = re.compile(r"=\"(.*)\"|'(.*)").fullmatch
_NO_VALUE = re.compile(r"NULL|null|NaN|nan|None|[Nn]/[Aa]|\\N|-|#[A-Z/0]+[!?]|#N/A").fullmatch
_BREAKS = re.compile(r"[\t\n\v\xa0]+")
_CONTROL = re.compile(r"[\x00-\x1f\x7f\ufffd]").search
# Bytes can be valid in an encoding that they were not written in. By the encoding that a file is
# read in, this is how no language is written.
_MISREAD = {
    "cp1252": re.compile(
        r"[^\x00-\x7f]{4}|[ƒ†‡\u02c6\u02dc¤¦¨¬¯\xb8]"
        r"|[a-z][À-ÖØ-ÞŠŒŽŸ\u201a„]|[a-z][¡-¬®-³µ¶¹-¿”][a-z]"
        r"|[A-Z][ŠŒŽŸ][a-z]|[ŠšŸ]§"  # Mac Roman's Müsli and Größe
        # How UTF-8's letters and signs begin.
        r"|[Â-ÅÎ-Ñâ][^\x00-\x7fÀ-ÿ]|[à-ï][^\x00-\x7f\xa0À-ÿ][^\x00-\x7fÀ-ÿ]"
    ),
    # What becomes of Windows-1252's CAFÉ®, Fuß“ and Ø½.
    "utf_8": re.compile(
        r"[A-Z]{2}[\u0240-\u02af]|[A-Za-z][\u0480-\u07ff](?![^\x00-\x7f])"
        r"|(?<![^\x00-\x7f])[\u05f5-\u05ff\u063b-\u063f\u0700-\u07ff](?![^\x00-\x7f])"
    ),
}

_PLAIN_PRICE = re.compile(r"(?:0|[1-9][0-9]{0,9})(?:[.,][0-9]{1,2})?").fullmatch
# "9,-" is how a whole amount is written in much of Europe.
_MARKED = re.compile(
    r"(?P<before>(?:[^-+(\d.,\u2212][^-+(\d\u2212]*)?)"
    r"(?P<amount>[-+(\u2212]?[.,]?\d(?:.*\d)?\)?)(?:[.,][-\u2013\u2014]{1,2})?(?P<after>\D*)"
).fullmatch
_TWO_READINGS = re.compile(r"([1-9][0-9]{0,2})[.,]([0-9]{3})").fullmatch
_NUMBER = re.compile(
    r"""(?P<whole> [0-9]*
                 | [1-9][0-9]{0,2} (?P<group>[.,'\u2019\ ]) [0-9]{3} (?: (?P=group) [0-9]{3} )* )
        (?: (?!(?P=group)) [.,] (?P<fraction>[0-9]+) )?""",
    re.VERBOSE,
).fullmatch


def trim(cell: str) -> str:
    return cell.strip(_PADDING)


def sku(cell: str) -> str:
    """Always text: 00123 and 1E5 stay as they are."""
    if _SKU(cell) and not means_total(cell):
        return cell
    text = trim(cell)
    if kept := _KEPT_AS_TEXT(text):
        text = kept[1] or kept[2] or ""
    if not text:
        raise ValueError("the sku is empty")
    if means_total(text):
        raise ValueError(f"{shown(text)} marks a row of totals: remove the row")
    if re.fullmatch(r"[0-9.,]+E\+[0-9]+", text):
        raise ValueError(f"a spreadsheet has rounded the sku to {shown(text)}: format it as text")
    if not _SKU(text):
        raise ValueError(f"the sku {shown(text)} must be {SKU_RULE}")
    return text


def quantity(cell: str) -> int:
    if cell.isdigit() and cell.isascii() and len(cell) < 10:
        return int(cell)
    if not (text := trim(cell)):
        raise ValueError("the quantity is empty")
    number = _number("quantity", text, places=0)
    if number > MAX_UNITS or number != int(number):
        raise ValueError(f"the quantity {shown(text)} must be a whole number from 0 to {MAX_UNITS}")
    return int(number)


def price(cell: str) -> tuple[str | None, Currency | None]:
    """The amount as a decimal string, and the currency that it is marked with."""
    if _PLAIN_PRICE(cell):
        return cell.replace(",", "."), None
    if not (text := trim(cell)):
        return None, None
    amount, currency = _without_currency(_plain(text))
    if re.fullmatch(r"0[0-9]{2}", amount):
        raise ValueError(f"the price {shown(text)} looks like the end of a number such as 1,{text}")
    number = _number("price", amount, places=2)
    if number >= 10**10 or number != round(number, 2):
        raise ValueError(
            f"the price {shown(text)} may have up to 10 digits before the point and 2 after it"
        )
    return f"{number:.2f}", currency


def currency(cell: str) -> Currency | None:
    text = trim(cell)
    if not (found := currencies.marked(text[:60], leading=True)) and text:
        raise ValueError(f"the currency {shown(text)} is not known: give a code such as EUR")
    return found


def _without_currency(text: str) -> tuple[str, Currency | None]:
    """What is no amount with a currency comes back whole, for `_number` to refuse."""
    if len(text) > 60 or not (parts := _MARKED(text)):
        return text, None
    currency = None
    for side in "before", "after":
        if mark := parts[side].strip():
            if not (found := currencies.marked(mark, leading=side == "before")):
                return text, None
            currency = currency.narrowed_by(found) if currency else found
    return parts["amount"], currency


def name(cell: str, encoding: str) -> str | None:
    text = trim(cell)
    if not (text.isascii() and text.isprintable()):
        text = unicodedata.normalize("NFC", _BREAKS.sub(" ", text))
        if _CONTROL(text):
            raise ValueError(
                f"the name {shown(text)} holds a control or a damaged character: "
                "remove it, or save the file as UTF-8"
            )
        if encoding in _MISREAD and _MISREAD[encoding].search(cell):
            raise ValueError(
                f"the name {shown(text)} seems to be in another encoding than {encoding}, in "
                "which the file is read: save the file as UTF-8 with a byte-order mark"
            )
    if len(text) > 200:
        raise ValueError(f"the name {shown(text)} is over 200 characters long")
    if len(text) < 9 and _NO_VALUE(text):
        raise ValueError(f"the name {shown(text)} stands for no value: leave the cell empty")
    return text or None


def _plain(text: str) -> str:
    """With ASCII's digits and spaces. A general normalisation would also turn 5² into 52."""

    def plain(character: str) -> str:
        if character.isdecimal():
            return str(int(character))
        if unicodedata.decomposition(character).startswith("<wide>"):
            return unicodedata.normalize("NFKC", character)
        return "" if character in _INVISIBLE else character

    if not text.isascii():
        text = "".join(map(plain, text))
    return re.sub(r"[^\S\t\n]", " ", text)


def _number(column: str, text: str, places: int) -> Decimal:
    plain = _plain(text).removeprefix("+")
    if both := _TWO_READINGS(plain):
        raise ValueError(
            f"the {column} {shown(text)} could mean {both[1]}{both[2]} or "
            f"{Decimal(f'{both[1]}.{both[2]}').normalize():f}: write it with no thousands "
            "separator, and without three decimals"
        )
    if re.match(r"[-(\u2212]\D{0,5}[0-9]|[0-9.,]+-$", plain):
        raise ValueError(f"the {column} {shown(text)} is negative")
    if re.fullmatch(r"[0-9]([.,][0-9]{1,20})?[Ee][+-]?[0-9]{1,2}", plain):
        number = Decimal(plain.replace(",", "."))
        if int(number.as_tuple().exponent) <= -places:  # it shows every digit that counts
            return number
        raise ValueError(
            f"the {column} {shown(text)} has an exponent, and may have been rounded: write it out"
        )
    if not plain or len(plain) > 40 or not (match := _NUMBER(plain)):
        raise ValueError(f"the {column} {shown(text)} is not a number")
    return Decimal(f"0{re.sub('[^0-9]', '', match['whole'])}.{match['fraction'] or 0}")
