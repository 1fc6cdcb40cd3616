"""Lost answers, exhausted pools, locks and large tables."""

import asyncio
import time
import uuid

import asyncpg
import pytest

from lastcall.jobs import Jobs
from lastcall.jobs.control import ControlConnection
from lastcall.jobs.run import Run
from lastcall.jobs.statements import SETTLE_AND_CLAIM
from lastcall.postgres import open_pool
from tests.jobs.support import effects, reaches, workers_are, working, write
from tests.polling import until


def counting(jobs, connected=True):
    @jobs.handler("count")
    async def count(batch):
        n = batch.cursor or 0
        if connected:
            await write(batch, n)
        return batch.done() if n == 2 else batch.next(n + 1)


@pytest.mark.parametrize("step", ["checkpoint", "claim", "settle"])
async def test_a_commit_whose_answer_is_lost_is_neither_repeated_nor_a_failure(
    db, database_url, step
):
    losses = [step]

    class Deaf(asyncpg.Connection):
        async def execute(self, sql, *args, **options):
            return self.hear(sql, await super().execute(sql, *args, **options))

        async def fetch(self, sql, *args, **options):
            return self.hear(sql, await super().fetch(sql, *args, **options))

        def hear(self, sql, answer):
            if losses and f"lastcall_jobs_{step}" in sql:
                losses.clear()
                self.terminate()
                raise ConnectionResetError
            return answer

    async with asyncpg.create_pool(database_url, min_size=1, connection_class=Deaf) as pool:
        jobs = Jobs(pool, lease=600, max_crashes=1)
        counting(jobs, connected=step != "settle")
        job_id = await jobs.enqueue("count")
        async with working(jobs):
            job = await reaches(jobs, job_id, "done")
    assert (losses, job.batches, job.failures) == ([], 3, 0)
    assert await effects(db, job_id) == ([] if step == "settle" else [0, 1, 2])


async def test_a_lost_answer_that_both_recorded_and_claimed_repeats_no_job(db, database_url):
    losses, ran = [], []

    class Deaf(asyncpg.Connection):
        async def fetch(self, sql, *args, **options):
            rows = await super().fetch(sql, *args, **options)
            if sql == SETTLE_AND_CLAIM and rows and not losses:
                losses.append(rows)
                raise ConnectionResetError
            return rows

    async with asyncpg.create_pool(database_url, min_size=1, connection_class=Deaf) as pool:
        jobs = Jobs(pool, lease=600)

        @jobs.handler("a")
        async def note(batch):
            ran.append(batch.job_id)
            return batch.done()

        ids = await jobs.enqueue_many("a", range(20))
        async with working(jobs):
            await until(db.fetchval, "SELECT every(state = 'done') FROM lastcall_jobs")
    assert losses
    assert sorted(ran) == ids


async def test_a_batch_that_times_out_just_after_its_commit_has_not_failed(db, database_url):
    class Late(asyncpg.Connection):
        async def execute(self, sql, *args, **options):
            answer = await super().execute(sql, *args, **options)
            if "lastcall_jobs_checkpoint" in sql and not await db.fetchval(done):
                raise TimeoutError
            return answer

    done = "SELECT state = 'done' FROM lastcall_jobs"
    async with asyncpg.create_pool(database_url, min_size=1, connection_class=Late) as pool:
        jobs = Jobs(pool)
        counting(jobs)
        async with working(jobs):
            job = await reaches(jobs, await jobs.enqueue("count"), "done")
    assert (job.failures, await effects(db, job.id)) == (0, [0, 1, 2])


async def drop(batch):
    await (await write(batch)).execute("SELECT pg_terminate_backend(pg_backend_pid())")


async def test_a_batch_that_keeps_losing_its_connection_fails_its_job(any_db):
    jobs = Jobs(any_db, max_crashes=3)

    @jobs.handler("always", retries=0, backoff=0)
    async def always(batch):
        await drop(batch)

    @jobs.handler("sometimes", retries=0, backoff=0)
    async def sometimes(batch):
        if (step := next(script)) == "x":
            await drop(batch)
        return batch.next(None) if step == "." else batch.done()

    script = iter("xx.xx.d")
    async with working(jobs):
        job = await reaches(jobs, await jobs.enqueue("always"), "failed")
        await reaches(jobs, await jobs.enqueue("sometimes"), "done")
    assert (job.crashes, job.failures, await effects(any_db, job.id)) == (3, 0, [])
    assert job.error.startswith("its batch lost its database connection")


async def test_a_connection_lost_to_a_server_that_is_stopping_is_not_counted(db, database_url):
    """The worker's own session is still answered, as when the server has not yet come to it."""
    stopping = asyncio.Event()

    async def connect(*args, **options):
        if stopping.is_set():
            stopping.clear()
            raise asyncpg.CannotConnectNowError("the database system is shutting down")
        return await asyncpg.connect(*args, **options)

    async with asyncpg.create_pool(database_url, min_size=0, connect=connect) as pool:
        jobs, script = Jobs(pool, max_crashes=1), iter("xd")

        @jobs.handler("a")
        async def unlucky(batch):
            await batch.connection()
            if next(script) == "x":
                stopping.set()
                await drop(batch)
            return batch.done()

        job_id = await jobs.enqueue("a")
        async with working(jobs):
            await reaches(Jobs(db), job_id, "done")


async def test_a_server_younger_than_the_batch_has_restarted(db):
    """Behind a pooler, that may be the only sign of it."""
    control, began = ControlConnection(db, 30, print), time.monotonic()
    await control.check(began)
    assert control.unhealthy_at < began
    await control.check(began - 10**6)
    assert control.unhealthy_at >= began


async def stale_batch(connection, job_id):
    """Begin what the first worker to claim the job would have left open, had it frozen."""
    table = await connection.fetchval("SELECT 'lastcall_jobs'::regclass::oid")
    await connection.execute(f"BEGIN; SET application_name = 'lastcall job {job_id}.0 of {table}'")


async def test_a_stale_batch_is_ended_even_if_its_job_was_pruned(db, jobs, database_url):
    counting(jobs)
    frozen, ended = await asyncpg.connect(database_url), asyncio.Event()
    frozen.add_termination_listener(lambda _: ended.set())
    job_id = await jobs.enqueue("count")
    await stale_batch(frozen, job_id)
    assert (await jobs.cancel(job_id), await jobs.prune(0)) == (True, 1)
    async with working(jobs), asyncio.timeout(60):
        await ended.wait()


async def test_a_job_too_new_for_a_sweep_to_see_is_not_taken_for_pruned(db, jobs):
    async with db.acquire() as sweeper, db.acquire() as healthy:
        async with sweeper.transaction(isolation="repeatable_read"):
            await sweeper.execute("SELECT 1")
            await stale_batch(healthy, await jobs.enqueue("count"))
            assert not await sweeper.fetch("SELECT lastcall_jobs_sweep(1, '{}', '{}', '{}', 5)")
        assert await healthy.execute("COMMIT") == "COMMIT"


@pytest.fixture
async def roles(db):
    names = [f"role_{uuid.uuid4().hex}" for _ in range(2)]
    for name in names:
        await db.execute(f"CREATE ROLE {name} LOGIN")
    await db.execute("GRANT ALL ON ALL TABLES IN SCHEMA public TO PUBLIC")
    yield names
    await db.execute(f"DROP ROLE {', '.join(names)}")


async def test_a_role_that_may_not_end_a_stale_batch_says_so_and_carries_on(
    db, database_url, roles, caplog, monkeypatch
):
    async def complaints():
        return caplog.text.count("grant pg_signal_backend")

    monkeypatch.setattr("lastcall.jobs.queue._CANCEL_TRIES", 1)
    frozen = await asyncpg.connect(database_url, user=roles[0])
    async with asyncpg.create_pool(database_url, min_size=1, user=roles[1]) as pool:
        jobs = Jobs(pool)
        counting(jobs)
        stuck = await jobs.enqueue("count")
        await db.execute("UPDATE lastcall_jobs SET state = 'running', worker = 7")
        await stale_batch(frozen, stuck)
        await frozen.execute("SELECT FROM lastcall_jobs FOR UPDATE")
        with pytest.raises(TimeoutError, match="needs pg_signal_backend"):
            await jobs.cancel(stuck)
        async with working(jobs):
            await until(complaints)
            await reaches(jobs, await jobs.enqueue("count"), "done")
            assert (await jobs.get(stuck)).batches == 0
            await db.execute(f"GRANT pg_signal_backend TO {roles[1]}")
            await reaches(jobs, stuck, "done")
    assert (await complaints(), frozen.is_closed()) == (1, True)
    assert await effects(db, stuck) == [0, 1, 2]


async def test_an_exhausted_pool_neither_stops_the_lease_nor_fails_a_job(
    db, jobs, database_url, monkeypatch
):
    monkeypatch.setattr("lastcall.jobs.transaction._POOL_WAIT", 0.2)
    async with open_pool(database_url, max_size=1, acquire_timeout=0.2) as small:
        cramped = Jobs(small, lease=0.5)
        counting(cramped)
        job_id = await jobs.enqueue("count")
        async with working(cramped):
            async with small.acquire():
                await until(db.fetchval, "SELECT epoch >= 4 FROM lastcall_jobs")
                now = await db.fetchval("SELECT now()")
                await until(db.fetchval, "SELECT renewed_at > $1 FROM lastcall_job_workers", now)
            assert (await reaches(jobs, job_id, "done")).failures == 0


async def test_a_handlers_own_error_during_an_outage_is_not_counted(private_postgres):
    async with open_pool(private_postgres.url) as db:
        jobs, tries, failed = Jobs(db), [], asyncio.Event()
        await jobs.migrate()

        @jobs.handler("a", retries=0)
        async def reading(batch):
            if not tries:
                tries.append(1)
                await asyncio.to_thread(private_postgres.stop)
                failed.set()
                await db.fetch("SELECT 1")
            return batch.done()

        job_id = await jobs.enqueue("a")
        async with working(jobs, ignore_tasks="process postgres"):
            await failed.wait()
            await asyncio.to_thread(private_postgres.start)
            assert (await reaches(jobs, job_id, "done")).failures == 0


async def test_a_locked_job_holds_up_no_other(db, jobs):
    go = asyncio.Event()

    @jobs.handler("a")
    async def held(batch):
        await go.wait()
        return batch.done()

    locked, free = await jobs.enqueue_many("a", [1, 2])
    async with working(jobs):
        await reaches(jobs, locked, "running")
        async with db.acquire() as other, other.transaction():
            await other.execute("SELECT FROM lastcall_jobs WHERE id = $1 FOR UPDATE", locked)
            go.set()
            await reaches(jobs, free, "done")
        assert (await reaches(jobs, locked, "done")).batches == 1


async def test_a_worker_that_is_cancelled_in_a_claim_leaves_no_job_running(db, jobs):
    counting(jobs)
    await jobs.enqueue("count")
    await db.execute("""
        CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_sleep(4); RETURN NULL; END';
        CREATE TRIGGER dawdle AFTER UPDATE ON lastcall_jobs
        FOR EACH ROW WHEN (NEW.state = 'running') EXECUTE FUNCTION dawdle()
    """)
    claiming = """
        SELECT true FROM pg_stat_activity
        WHERE wait_event = 'PgSleep' AND datname = current_database()
    """
    worker = asyncio.create_task(jobs.work())
    await until(db.fetchval, claiming)
    worker.cancel()
    await asyncio.wait([worker])
    # The lock waits for the claim, if that is still under way.
    assert await db.fetchval("SELECT state FROM lastcall_jobs FOR UPDATE") == "queued"


async def test_a_checkpoint_that_waits_when_its_worker_is_cancelled_is_kept(db, jobs, caplog):
    returned = asyncio.Event()

    @jobs.handler("a")
    async def blocked(batch):
        await other.execute("SELECT FROM lastcall_jobs FOR UPDATE")
        returned.set()
        return batch.next(1)

    job_id = await jobs.enqueue("a")
    async with db.acquire() as other, other.transaction():
        worker = asyncio.create_task(jobs.work())
        await returned.wait()
        worker.cancel()
    await asyncio.wait([worker])
    job = await jobs.get(job_id)
    assert (job.state, job.cursor, job.crashes) == ("queued", 1, 0)
    assert "cannot use the database" not in caplog.text


async def test_a_backend_is_not_handed_on_while_it_may_be_evicted(db, jobs):
    counting(jobs)
    waiting = """
        SELECT count(*) FROM pg_stat_activity
        WHERE wait_event = 'advisory' AND datname = current_database() AND application_name = ''
    """
    async with db.acquire() as evicting, working(jobs):
        async with evicting.transaction():
            assert await evicting.fetchval("SELECT lastcall_jobs_evict(1, 0)") is None
            job_id = await jobs.enqueue("count")
            await until(db.fetchval, waiting)
        await reaches(jobs, job_id, "done")
    assert await effects(db, job_id) == [0, 1, 2]


async def test_a_claim_reads_no_more_rows_for_more_stored_jobs(db, jobs):
    claim = "SELECT lastcall_jobs_claim_within(1, '{a}', '{}', '{}', 10, true)"
    read = """
        SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
        WHERE relname LIKE 'lastcall_jobs%'
    """
    async with db.acquire() as connection:
        await connection.execute("ANALYZE lastcall_jobs")
        await connection.fetch(claim)  # planned while the table is empty
        await connection.execute("""
            INSERT INTO lastcall_jobs (kind, state, delayed, priority, run_at)
            SELECT kind, state, delayed, n, now() + delayed::integer * interval '1 day'
            FROM generate_series(1, 3000) n, (VALUES ('a', 'done', false), ('a', 'queued', true),
                ('b', 'queued', false), ('a', 'queued', false)) v (kind, state, delayed)
        """)
        async with connection.transaction():
            before = await connection.fetchval(read)
            assert len(await connection.fetch(claim)) == 10
            assert 10 <= await connection.fetchval(read) - before <= 50


async def test_batches_share_a_plain_pool_and_leave_nothing_on_its_connections(db, database_url):
    async with asyncpg.create_pool(database_url, min_size=1, max_size=1) as pool:
        jobs, began = Jobs(pool), asyncio.Event()

        @jobs.handler("endless")
        async def endless(batch):
            await (await batch.connection()).execute("SET work_mem = '77MB'")
            began.set()
            return batch.next(None)

        await jobs.enqueue("endless")
        async with working(jobs):
            await began.wait()
            assert await pool.fetchval("SHOW work_mem") == await db.fetchval("SHOW work_mem")


@pytest.mark.parametrize("busy", [False, True])
async def test_a_frozen_database_does_not_hold_up_a_stop(private_postgres, busy, monkeypatch):
    monkeypatch.setattr("lastcall.jobs.worker._EXIT_TIMEOUT", 0.3)
    async with open_pool(private_postgres.url, close_timeout=0.3) as db:
        jobs = Jobs(db, lease=4)
        await jobs.migrate()

        @jobs.handler("endless")
        async def endless(batch):
            return batch.next(None)

        async with working(jobs, grace=60) as run:
            await workers_are(db, 1)
            if busy:
                await reaches(jobs, await jobs.enqueue("endless"), "running")
            private_postgres.freeze()
            assert (await run.stop()).clean
        private_postgres.thaw()


@pytest.mark.parametrize("cancelled", [False, True])
async def test_an_error_is_logged_as_a_failure_only_if_it_is_the_jobs(
    db, caplog, monkeypatch, cancelled
):
    monkeypatch.setattr(Run, "interrupt", lambda run: None)  # so the handler always gets to raise
    jobs, raised = Jobs(db, lease=600), asyncio.Event()

    @jobs.handler("a", retries=0)
    async def fail(batch):
        if cancelled:
            await jobs.cancel(batch.job_id)
        raised.set()
        raise KeyError("gone")

    job_id = await jobs.enqueue("a")
    async with working(jobs):
        await raised.wait()
    assert (await jobs.get(job_id)).state == ("cancelled" if cancelled else "failed")
    errors = [record.exc_info[0] for record in caplog.records if record.levelname == "ERROR"]
    assert errors == ([] if cancelled else [KeyError])
