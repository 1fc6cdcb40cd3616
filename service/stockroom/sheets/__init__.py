"""Reading a delivery's CSV as people save it. What could be read two ways is refused."""

from stockroom.sheets.faults import MAX_FAULTS, Fault, NotText
from stockroom.sheets.sheet import Sheet

__all__ = ["MAX_FAULTS", "Fault", "NotText", "Sheet"]
