"""A worker's calls of the functions in migrations/, and their arrays.

Arrays go as text or text[]. For another type asyncpg would query the catalogue, and change a
setting of the session while it did. It is also slow to encode a list, so few are lists.
"""

from collections.abc import Mapping, Sequence

from lastcall.jobs.handler import Handler
from lastcall.jobs.run import Result
from lastcall.jobs.values import array

RENEW = "SELECT lastcall_jobs_renew($1, $2, $3, $4)"
CLAIM = "SELECT * FROM lastcall_jobs_claim_within($1, $2, $3::text::integer[], $4, $5, $6)"
URGENT = "SELECT priority FROM lastcall_jobs_next($1, $2::text::integer[], $3, $4, $5, $6)"
CATCH_UP = """
SELECT lastcall_jobs_catch_up($1, $2::text::integer[], $3),
       ARRAY(SELECT kind FROM lastcall_job_pauses)
"""
OUTAGE = "SELECT lastcall_jobs_outage($1, $2, $3, $4, $5)"
# It gives the results that it did not record, in rows that are as a claim's but have no kind.
SETTLE = """
SELECT place, busy::integer, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL
FROM lastcall_jobs_settle($1, $2::text::bigint[], $3::text::bigint[], $4::text::bigint[],
    $5::text::text[], $6, $7, $8, $9::text[]::float8[], $10)
"""
SETTLE_AND_CLAIM = f"""{SETTLE}
UNION ALL SELECT * FROM lastcall_jobs_claim_within($1, $11, $12::text::integer[], $13, $14, $15)
"""
SWEEP = "SELECT * FROM lastcall_jobs_sweep($1, $2, $3::text::bigint[], $4::text::bigint[], $5)"
DEPTH = "SELECT * FROM lastcall_jobs_backlog($1, 10000)"
LEAVE = """
WITH gone AS (DELETE FROM lastcall_job_workers WHERE id = $1)
SELECT lastcall_jobs_release($1, '{}')
"""


def kinds(handlers: Mapping[str, Handler]) -> tuple[list[str], str, list[str | None] | None]:
    """The kinds, their limits, and what each limit is per."""
    limits = array(each.limit or "NULL" for each in handlers.values())
    pers = [each.per for each in handlers.values()]
    return list(handlers), limits, pers if any(pers) else None


def columns(results: Sequence[Result], unicode: bool) -> list[object]:
    """The arrays for SETTLE. One that is left out reads as all NULL."""
    errors = [each.error for each in results]
    if not unicode:  # The database's encoding may lack some of their characters.
        errors = [each and each.encode("ascii", "backslashreplace").decode() for each in errors]
    sparse = (
        [each.cursor for each in results],
        [each.progress for each in results],
        errors,
        [None if each.delay is None else f"{each.delay:f}" for each in results],
    )
    return [
        array([each.run.id for each in results]),
        array([each.run.epoch for each in results]),
        array([each.run.batches for each in results]),
        array([each.outcome for each in results]),
        *(column if any(column) else None for column in sparse),
    ]
