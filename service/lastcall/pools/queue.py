"""The work that waits for a worker, and behind it the work that waits for room."""

import heapq
import math
from collections import OrderedDict
from itertools import count

from lastcall.core.token import set_token
from lastcall.pools.options import Options
from lastcall.pools.submission import Item


class Queue:
    def __init__(self, options: Options) -> None:
        self._order = options.order
        self._capacity = math.inf if options.queue is None else options.queue
        self.items: OrderedDict[Item, None] = OrderedDict()  # oldest first
        self._heap: list[tuple[float, int, Item]] = []  # the same, by priority and then age
        self._serials = count()
        # Room is given to these as it appears, so no newcomer can take it.
        self.blocked: OrderedDict[Item, None] = OrderedDict()

    def add(self, item: Item) -> bool:
        """Returns False if it is full."""
        if len(self.items) >= self._capacity:
            return False
        self.items[item] = None
        if self._order == "priority":
            heapq.heappush(self._heap, (item.priority, next(self._serials), item))
        return True

    def take(self) -> Item | None:
        """What is to run next."""
        if not self.items:
            return self._unblock()
        if self._order == "priority":
            while (item := heapq.heappop(self._heap)[2]) not in self.items:
                pass
            self.withdraw(item)
        else:
            item = self.items.popitem(self._order == "lifo")[0]
            if self.blocked and (successor := self._unblock()):
                self.add(successor)
        return item

    def take_all(self) -> list[Item]:
        """In the order in which it would have run."""
        blocked, self.blocked = self.blocked, OrderedDict()
        return [*iter(self.take, None), *blocked]

    def withdraw(self, item: Item, successor: Item | None = None) -> bool:
        """Returns False if it is not waiting. Its room goes to `successor`, or the next in line."""
        if item not in self.items:
            return self.blocked.pop(item, False) is None
        del self.items[item]
        # Removed items stay in the heap, but never outnumber the rest, so memory keeps its bound.
        if len(self._heap) > 2 * len(self.items):
            self._heap = sorted(entry for entry in self._heap if entry[2] in self.items)
        if successor := successor or self._unblock():
            self.add(successor)
        return True

    def _unblock(self) -> Item | None:
        item = self.blocked.popitem(False)[0] if self.blocked else None
        if item and item.room:
            set_token(item.room, "room")
        return item
