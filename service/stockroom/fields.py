"""The rules for single values. They both check input and describe it in the OpenAPI document."""

from decimal import Decimal
from typing import Annotated

from msgspec import Meta

MAX_UNITS = 1_000_000_000
SKU_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}"
SKU_RULE = (
    "1 to 64 ASCII letters, digits, dots, hyphens or underscores, the first a letter or digit"
)

_WORDS_FOR_PATTERN: dict[str, str] = {}


def _text(pattern: str, words: str, example: str) -> Meta:
    # Python's `$` lets a final newline through; the OpenAPI document turns `\Z` back into it.
    exact = rf"^{pattern}\Z"
    _WORDS_FOR_PATTERN[f"`str` matching regex {exact!r}"] = words
    return Meta(pattern=exact, description=f"{words[0].upper()}{words[1:]}.", examples=[example])


def in_words(message: str) -> str:
    """A msgspec validation message, with the rule spelled out in place of its regex."""
    for pattern, words in _WORDS_FOR_PATTERN.items():
        message = message.replace(pattern, words)
    return message


Sku = Annotated[str, _text(SKU_PATTERN, SKU_RULE, "green-tea")]
Name = Annotated[
    str,
    _text(r"[^\x00-\x1f\x7f]{1,200}", "1 to 200 characters, none a control character", "Green tea"),
]
Price = Annotated[
    str,
    _text(
        r"[0-9]{1,10}(\.[0-9]{1,2})?",
        "a decimal string with up to 10 digits before the point and 2 after it",
        "9.90",
    ),
]
# Deliveries can raise a stock past the maximum. The routes let such a value be sent back unchanged.
Stock = Annotated[int, Meta(ge=0, examples=[100], extra_json_schema={"maximum": MAX_UNITS})]
Quantity = Annotated[int, Meta(ge=1, le=MAX_UNITS, examples=[2])]
Delta = Annotated[int, Meta(ge=-MAX_UNITS, le=MAX_UNITS, examples=[-2])]
PageSize = Annotated[int, Meta(ge=1, le=1000)]
JobId = Annotated[int, Meta(ge=1, le=2**63 - 1)]

# Of a delivery: its line, sku, quantity, name and price.
Row = tuple[int, str, int, str | None, str | None]

Money = Annotated[Decimal, Meta(description="A decimal string with two places.", examples=["9.90"])]
