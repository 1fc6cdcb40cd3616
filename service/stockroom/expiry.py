"""Expiring unconfirmed orders in batches. Any number of processes may do so at once."""

import logging

from lastcall import StopToken
from lastcall.postgres import Unavailable
from stockroom import orders
from stockroom.database import Pool

# Orders for a batch's products wait until it commits, so batches are small.
BATCH_SIZE = 100
_PAUSE = 1.0

log = logging.getLogger("stockroom")


async def expire_due(db: Pool, stop: StopToken) -> int:
    """Expire orders until none is due or a stop is requested, and count them."""
    total = 0
    while not stop.requested:
        async with db.acquire() as conn:
            count = await orders.expire_batch(conn, BATCH_SIZE)
        total += count
        if count < BATCH_SIZE:
            break
    return total


async def expire_orders(db: Pool, stop: StopToken) -> None:
    """Keep expiring orders until a stop. A failure is logged when it begins, not on every try."""
    failure: str | None = None
    while not stop.requested:
        try:
            if count := await expire_due(db, stop):
                log.info("Expired %d orders", count)
        except Exception as error:
            outage = isinstance(error, Unavailable)
            cause = "outage" if outage else type(error).__name__
            if cause != failure:
                log.warning("Expiry is paused and will retry: %r", error, exc_info=not outage)
            failure = cause
        else:
            if failure:
                log.info("Expiry has resumed")
            failure = None
        await stop.sleep(_PAUSE)
