"""Deliveries: a checked file is stored in parts, and a durable job adds one part at a time."""

import logging
from typing import Annotated, Literal, cast

import asyncpg
import msgspec
from msgspec import Meta, Struct

from lastcall.jobs import Batch, Jobs, PermanentError, Step
from lastcall.jobs import Job as StoredJob
from lastcall.pools import ThreadPool
from lastcall.postgres import Unavailable
from stockroom import stored_file
from stockroom.database import TIMEOUT, Connection, Pool
from stockroom.fields import Row
from stockroom.sheets import Sheet
from stockroom.stored_file import WHOLE_FILE_TIMEOUT, BadRows, Preview

KIND = "stockroom.delivery"
SWEEP_PERIOD = 60
# Until then `lastcall jobs retry` can finish a failed delivery.
_DAYS_KEPT_AFTER_FAILURE = 7

State = Literal["queued", "running", "done", "failed", "cancelled"]

log = logging.getLogger("stockroom")


class Job(Struct):
    """A delivery's progress. Rows are added in the order of the file."""

    id: int
    state: State
    rows: Annotated[int, Meta(description="The rows in the file.")]
    rows_added: Annotated[int, Meta(description="The first so many rows are in stock.")]
    ignored_columns: Annotated[list[str], Meta(description="Titles of the columns not read.")]
    new_products: Annotated[
        int | None,
        Meta(description="The products that the file creates. Null if its release did not count."),
    ] = None
    error: Annotated[str | None, Meta(description="Why a failed job failed.")] = None

    @property
    def has_ended(self) -> bool:
        return self.state not in ("queued", "running")


class JobPage(Struct):
    """Deliveries, the newest first."""

    items: list[Job]
    next: Annotated[int | None, Meta(description="The next page's `after`; null on the last.")]


_BEGIN = "INSERT INTO deliveries DEFAULT VALUES RETURNING id"
# Each column comes as one text, as asyncpg encodes an array value by value, on the event loop.
_STORE = r"""
INSERT INTO delivery_parts VALUES (
    $1, $2, $3::text::integer[], string_to_array($4, E'\t'), $5::text::integer[],
    string_to_array($6, E'\t', ''), string_to_array($7, E'\t', '')
)
"""
_FORGET = "DELETE FROM deliveries WHERE id = $1"
_LINK = "UPDATE deliveries SET job_id = $2 WHERE id = $1"

# A plan kept from when there were few products would read them all for every row.
# A frozen replica's order can hold a product for a whole lease. That is no failure of the batch,
# which gives back the products that it has locked and starts again.
_BEFORE_ADDING = f"""
SAVEPOINT adding; SET LOCAL enable_seqscan = off; SET LOCAL lock_timeout = '{TIMEOUT / 4}s'
"""

# One statement inserts or locks each product in turn, by ascending sku. A proposed row must pass
# NOT NULL even if it ends as an update, so '' and NaN stand for "as it is" in a known product.
_ADD = """
WITH part AS (
    DELETE FROM delivery_parts WHERE delivery_id = $1 AND start = $2 RETURNING *
), summed AS (
    SELECT sku COLLATE "C", sum(quantity) AS quantity,
           (array_agg(name ORDER BY line DESC) FILTER (WHERE name IS NOT NULL))[1] AS name,
           (array_agg(price ORDER BY line DESC) FILTER (WHERE price IS NOT NULL))[1] AS price
    FROM part, unnest(lines, skus, quantities, names, prices)
               AS delivered (line, sku, quantity, name, price)
    GROUP BY 1
), added AS (
    INSERT INTO products AS known (sku, name, price, stock)
    SELECT sku,
           coalesce(name, (SELECT '' FROM products WHERE sku = summed.sku)),
           coalesce(price, (SELECT 'NaN' FROM products WHERE sku = summed.sku))::numeric,
           quantity
    FROM summed ORDER BY sku
    ON CONFLICT (sku) DO UPDATE SET
        name = coalesce(nullif(excluded.name, ''), known.name),
        price = coalesce(nullif(excluded.price, 'NaN'), known.price),
        stock = known.stock + excluded.stock
)
SELECT cardinality(skus) FROM part
"""

_KEPT = "SELECT job_id, created_at < now() - make_interval(days => $1) AS old FROM deliveries"
_DISCARD_PARTS = """
DELETE FROM delivery_parts WHERE delivery_id = (SELECT id FROM deliveries WHERE job_id = $1)
"""
_DISCARD = "DELETE FROM deliveries WHERE job_id = $1"


class Deliveries:
    def __init__(self, db: Pool, jobs: Jobs, threads: ThreadPool) -> None:
        self._db = db
        self._jobs = jobs
        self._threads = threads
        jobs.handler(KIND)(self._add_part)

    async def accept(self, conn: Connection, sheet: Sheet) -> Job:
        """Store the file with its job, or store nothing and raise BadRows."""
        async with conn.transaction():
            delivery_id, found = await self._store(conn, sheet)
            args = {
                "delivery": delivery_id,
                "rows": found.rows,
                "ignored": found.ignored_columns,
                "new": found.new_products,
            }
            job_id = await self._jobs.enqueue(KIND, args, connection=conn)
            await conn.execute(_LINK, delivery_id, job_id)
        return Job(job_id, "queued", found.rows, 0, found.ignored_columns, found.new_products)

    async def preview(self, conn: Connection, sheet: Sheet) -> Preview:
        """Check the file as `accept` does, and keep nothing."""
        async with conn.transaction():
            delivery_id, preview = await self._store(conn, sheet)
            preview.changes = await stored_file.changes(conn, delivery_id)
            await conn.execute(_FORGET, delivery_id, timeout=WHOLE_FILE_TIMEOUT)
        return preview

    async def _store(self, conn: Connection, sheet: Sheet) -> tuple[int, Preview]:
        delivery_id = await conn.fetchval(_BEGIN)
        while (part := await self._threads.run(sheet.read)) is not None:
            if part and not sheet.faults:
                start = sheet.rows - len(part)
                await conn.execute(_STORE, delivery_id, start, *_as_texts(part))
        if sheet.faults:
            raise BadRows(sheet.faults)
        return delivery_id, await stored_file.check(conn, delivery_id, sheet)

    async def page(self, state: State | None, after: int | None, limit: int) -> JobPage:
        jobs = await self._jobs.list(kind=KIND, state=state, before=after, limit=limit + 1)
        items = [_view(job) for job in jobs[:limit]]
        return JobPage(items, next=items[-1].id if len(jobs) > limit else None)

    async def get(self, job_id: int) -> Job | None:
        job = await self._jobs.get(job_id)
        return _view(job) if job and job.kind == KIND else None

    async def cancel(self, job_id: int) -> Job | None:
        """The job as it now stands. Its count is final, as no batch commits after a cancel."""
        job = await self.get(job_id)
        if job and not job.has_ended:
            await self._jobs.cancel(job_id)
            job = await self.get(job_id)
        if job and job.state == "cancelled":
            await self._discard(job_id)
        return job

    async def sweep(self) -> None:
        """Delete the files that no job will read, however their jobs came to end."""
        try:
            for job_id, old in await self._db.fetch(_KEPT, _DAYS_KEPT_AFTER_FAILURE):
                job = await self.get(job_id)
                if job is None or (job.has_ended and (old or job.state != "failed")):
                    await self._discard(job_id)
        except Unavailable as error:
            log.debug("The files of ended deliveries wait for the next sweep: %r", error)

    async def _discard(self, job_id: int) -> None:
        # Parts first, as a batch that is still running locks them: the cascade could deadlock.
        await self._db.execute(_DISCARD_PARTS, job_id, timeout=WHOLE_FILE_TIMEOUT)
        await self._db.execute(_DISCARD, job_id)

    async def _add_part(self, batch: Batch) -> Step:
        added = batch.cursor or 0
        conn = await batch.connection()
        await conn.execute(_BEFORE_ADDING)
        try:
            count = await conn.fetchval(_ADD, batch.args["delivery"], added)
        except asyncpg.LockNotAvailableError:
            await conn.execute("ROLLBACK TO adding")
            return batch.next(added)
        if count is None:
            raise PermanentError(f"the file is gone: send its rows after the first {added} again")
        added += count
        progress = {"rows": batch.args["rows"], "rows_added": added}
        if added < batch.args["rows"]:
            return batch.next(added, progress=progress)
        await conn.execute(_DISCARD, batch.job_id)
        return batch.done(added, progress=progress)


def _as_texts(part: list[Row]) -> list[str]:
    """No checked value holds a tab, and none is empty."""

    def numbers(values: tuple[int, ...]) -> str:
        return f"{{{msgspec.json.encode(values)[1:-1].decode()}}}"

    def optional(values: tuple[str | None, ...]) -> str:
        return "\t".join([value or "" for value in values]) if any(values) else ""

    lines, skus, quantities, names, prices = zip(*part, strict=True)
    return [numbers(lines), "\t".join(skus), numbers(quantities), optional(names), optional(prices)]


def _view(job: StoredJob) -> Job:
    args, error = job.args, job.error if job.state == "failed" else None
    state = cast(State, job.state)
    return Job(
        job.id, state, args["rows"], job.cursor or 0, args["ignored"], args.get("new"), error
    )
