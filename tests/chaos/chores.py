"""stockroom with a second queue beside it: a schedule, a limit and chains of steps.

Each batch notes in its own transaction when it ran, so a note exists only if the batch committed.
"""

import asyncio
import os

import lastcall
import stockroom
from lastcall.jobs import Jobs
from lastcall.postgres import open_pool

LIMIT = 2
STEPS = 3
END_TICKS = "INSERT INTO chores.lastcall_job_pauses (kind) VALUES ('tick') ON CONFLICT DO NOTHING"
# A tick that was queued just before the pause would wait for ever.
DROP_LAST_TICK = "DELETE FROM chores.lastcall_jobs WHERE kind = 'tick' AND state = 'queued'"

# A job's first run_at is kept, since a retry changes it.
_NOTES = """
CREATE TABLE notes (job bigint, customer text, began timestamptz, ended timestamptz);
ALTER TABLE lastcall_jobs ADD tick timestamptz;
CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN NEW.tick := NEW.run_at; RETURN NEW; END';
CREATE TRIGGER keep BEFORE INSERT ON lastcall_jobs FOR EACH ROW EXECUTE FUNCTION keep();
"""
_NOTE = "INSERT INTO notes VALUES ($1, $2, now(), clock_timestamp())"
_TICKS = """
SELECT id, tick, lag(tick) OVER turn AS last_tick,
       lag(created_at) OVER turn AS last_created, lag(finished_at) OVER turn AS last_ended
FROM chores.lastcall_jobs WHERE kind = 'tick' WINDOW turn AS (ORDER BY id)
"""
_OVERLAPS = """
SELECT a.job, count(*) AS running FROM chores.notes a JOIN chores.notes b USING (customer)
WHERE b.began <= a.began AND a.began < b.ended GROUP BY a.job, a.began
"""
# Each query finds the jobs that break one rule.
_RULES = {
    "tick with two jobs": f"SELECT id FROM ({_TICKS}) t WHERE tick = last_tick",
    "missed ticks run one by one": f"""
        SELECT id FROM ({_TICKS}) t WHERE last_tick < tick AND tick < last_created
    """,
    "tick skipped": f"SELECT id FROM ({_TICKS}) t WHERE tick - interval '1 s' > last_ended",
    "limit exceeded": f"SELECT job FROM ({_OVERLAPS}) o WHERE running > {LIMIT}",
    "step began early": """
        SELECT step.id FROM chores.lastcall_jobs step
        JOIN chores.notes ON job = step.id
        JOIN chores.lastcall_jobs earlier ON earlier.id = ANY (step.after)
        WHERE earlier.finished_at IS NULL OR earlier.finished_at > began
    """,
    "chore not done once": """
        SELECT id FROM chores.lastcall_jobs LEFT JOIN chores.notes ON job = id
        GROUP BY id HAVING state <> 'done' OR count(job) <> 1
    """,
}
_EXERCISED = {
    "the schedule": "SELECT count(tick) > 1 FROM chores.lastcall_jobs WHERE kind = 'tick'",
    "the limit": f"SELECT max(running) >= {LIMIT} FROM ({_OVERLAPS}) o",
    "a chain": "SELECT count(after) > 0 FROM chores.lastcall_jobs",
}


def connect(url):
    return open_pool(url, min_size=0, server_settings={"search_path": "chores"})


async def install(url):
    async with connect(url) as db:
        await db.execute("CREATE SCHEMA chores")
        await Jobs(db).migrate()
        await db.execute(_NOTES)


def queue(db):
    jobs = Jobs(db, lease=2)
    jobs.schedule("tick", "* * * * * *")

    @jobs.handler("tick")
    async def tick(batch):
        connection, earlier = await batch.connection(), None
        for _ in range(STEPS):
            earlier = [await jobs.enqueue("step", connection=connection, after=earlier)]
        calls = [{"customer": name} for name in "aaaab"]
        await jobs.enqueue_many("call", calls, connection=connection)
        await connection.execute(_NOTE, batch.job_id, None)
        return batch.done()

    @jobs.handler("step")
    @jobs.handler("call", limit=LIMIT, per="customer")
    async def take_a_while(batch):
        connection = await batch.connection()
        await asyncio.sleep(0.2)
        await connection.execute(_NOTE, batch.job_id, batch.args and batch.args["customer"])
        return batch.done()

    return jobs


async def audit(conn):
    found = [
        (rule, f"chore {job}") for rule, sql in _RULES.items() for (job,) in await conn.fetch(sql)
    ]
    idle = [what for what, sql in _EXERCISED.items() if not await conn.fetchval(sql)]
    return found + [("not exercised", what) for what in idle]


async def _work(stop):
    async with connect(os.environ["DATABASE_URL"]) as db:
        await queue(db).work(stop)


async def app(scope, receive, send):
    if scope["type"] == "lifespan":
        life = lastcall.current()
        life.spawn(_work, life.stop, name="chores", critical=True)
    await stockroom.app(scope, receive, send)
