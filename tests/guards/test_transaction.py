"""The handler's writes and the key commit together, or not at all."""

import asyncio
import itertools
from contextlib import asynccontextmanager, suppress

import asyncpg
import httpx2
import pytest
from starlette.background import BackgroundTask
from starlette.responses import JSONResponse, Response, StreamingResponse

from lastcall import guards, testing
from lastcall.postgres import open_pool
from tests.guards.support import (
    DISCONNECT,
    NOTES,
    CancelledAt,
    Paused,
    Reply,
    both_pools,
    call,
    caller,
    counts,
    guarded,
    no_key_is_held,
    part,
    queue_of,
    write,
)
from tests.polling import until


def answering(status, headers=None):
    async def endpoint(request):
        await write(request)
        return Response(b"answer", status, headers)

    return endpoint


async def test_an_answer_that_invites_a_retry_is_rolled_back_and_not_stored(db):
    cases = [(status, None) for status in (307, 401, 403, 408, 413, 415, 429, 500, 503)]
    for status, headers in [*cases, (409, {"Retry-After": "1"})]:
        reply = await call(guarded(db, answering(status, headers)))
        assert (reply.status, reply.body, await counts(db)) == (status, b"answer", (0, 0))
    assert (await call(guarded(db))).status == 201


async def test_a_final_refusal_is_stored_without_its_writes(db):
    for status in 400, 404, 409, 422:
        await call(guarded(db, answering(status)), str(status))
        again = await call(guarded(db), str(status))
        assert (again.status, again.body, again.replayed) == (status, b"answer", True)
    assert await counts(db) == (0, 4)


async def test_an_accepted_request_may_say_when_to_poll(db):
    await call(guarded(db, answering(202, {"Retry-After": "5"})))
    assert await counts(db) == (1, 1)


@both_pools
async def test_after_a_failed_statement_only_a_refusal_is_an_answer(db):
    def after_failure(status):
        async def endpoint(request):
            await write(request)
            with suppress(asyncpg.NotNullViolationError):
                await write(request, None)
            return Response(status_code=status)

        return guarded(db, endpoint)

    reply = Reply()
    with pytest.raises(RuntimeError, match="answered 201 after a failed statement"):
        await call(after_failure(201), reply=reply)
    assert (reply.status, await counts(db)) == (None, (0, 0))
    assert (await call(after_failure(409))).status == 409
    assert await counts(db) == (0, 1)


async def test_a_handlers_own_transaction_is_a_savepoint(db):
    async def endpoint(request):
        connection = guards.connection(request.scope)
        async with connection.transaction():
            await write(request)
        with suppress(asyncpg.NotNullViolationError):
            async with connection.transaction():
                await write(request, None)
        return JSONResponse(await counts(db))

    assert (await call(guarded(db, endpoint))).json() == [0, 0]
    assert await counts(db) == (1, 1)


@both_pools
async def test_faults_of_the_handler_reach_the_server_and_leave_nothing(db):
    async def raises(request):
        await write(request)
        raise KeyError("its own error")

    async def rolls_back(request):
        await guards.connection(request).execute("ROLLBACK")
        return Response()

    async def starts_again(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        await send(part(b"half") | {"type": "http.response.body"})
        await Response("whole")(scope, receive, send)

    for app, message in (
        (guarded(db, raises), "its own error"),
        (guards.Idempotency(starts_again, db=db, client=caller), "second response"),
        (guarded(db, rolls_back), "ended the idempotency key's transaction"),
        (guarded(db, answering(200), max_response=5), "max_response of 5 bytes"),
    ):
        reply = Reply()
        with pytest.raises(Exception, match=message):
            await call(app, reply=reply)
        assert (reply.status, await counts(db)) == (None, (0, 0))
    assert (await call(guarded(db, answering(200), max_response=6))).status == 200


async def test_the_response_follows_the_commit_and_background_tasks_follow_both(db):
    seen = []

    class Watching(Reply):
        async def send(self, message):
            seen.append(await counts(db))

    async def endpoint(request):
        async def afterwards():
            with pytest.raises(RuntimeError, match="take a connection from the pool"):
                guards.connection(request)
            with pytest.raises(asyncpg.InterfaceError, match="released"):
                await kept.execute("SELECT")
            seen.append(db.get_size() - db.get_idle_size())

        kept = guards.connection(request)
        return JSONResponse(await write(request), background=BackgroundTask(afterwards))

    await call(guarded(db, endpoint), reply=Watching())
    assert seen == [(1, 1), (1, 1), 0]


@both_pools
async def test_a_failed_commit_sends_no_success_and_runs_no_background_task(db):
    await db.execute("ALTER TABLE notes ADD UNIQUE (text) DEFERRABLE INITIALLY DEFERRED")
    ran, reply = [], Reply()

    async def endpoint(request):
        await write(request)
        await write(request)
        return Response(background=BackgroundTask(ran.append, True))

    with pytest.raises(asyncpg.UniqueViolationError):
        await call(guarded(db, endpoint), reply=reply)
    assert (reply.status, ran, await counts(db)) == (None, [], (0, 0))


@both_pools
async def test_a_lost_connection_is_a_503_and_the_retry_runs(db):
    paused = Paused()
    first = asyncio.create_task(call(guarded(db, paused.endpoint)))
    await paused.reached.wait()
    await db.execute(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
        "WHERE datname = current_database() AND state = 'idle in transaction'"
    )
    await until(lambda: no_key_is_held(db))
    assert (await call(guarded(db))).status == 201
    paused.resume.set()
    assert (await first).status == 503
    assert await counts(db) == (1, 1)


@asynccontextmanager
async def slow_commits(db):
    """A note's COMMIT waits in a trigger until the block ends. Yields a wait for that."""
    await db.execute("""
        CREATE TABLE gate ();
        CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM FROM gate; RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER slow AFTER INSERT ON notes INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION pass()
    """)
    waiting = "SELECT true FROM pg_locks WHERE relation = 'gate'::regclass AND NOT granted"
    async with db.acquire() as gate, gate.transaction():
        await gate.execute("LOCK gate")
        yield lambda: until(lambda: db.fetchval(waiting))


@both_pools
async def test_a_commit_whose_outcome_is_unknown_is_settled_by_the_retry(db):
    transports = []

    async def endpoint(request):
        # As if the COMMIT were too quick for PostgreSQL to notice the cut.
        await guards.connection(request).execute(
            "SELECT set_config(name, '0', true) FROM pg_settings"
            " WHERE name = 'client_connection_check_interval'"
        )
        transports.append(guards.connection(request)._con._transport)
        return JSONResponse(await write(request))

    app = guarded(db, endpoint)
    async with slow_commits(db) as committing:
        first = asyncio.create_task(call(app))
        await committing()
        transports[0].abort()
        assert "Retry with the same" in (await first).json()["detail"]
        assert (await call(app)).status == 409
    await until(lambda: no_key_is_held(db))
    assert (await call(app)).replayed
    assert await counts(db) == (1, 1)


@pytest.mark.parametrize("leaves", ["before the stream", "in the stream", "in the commit"])
async def test_a_streams_background_task_runs_only_with_the_commit_when_the_client_leaves(
    db, leaves
):
    ran, messages = [], queue_of(part(b"note", more=False))

    async def stream():
        yield b"half"
        if leaves == "in the stream":
            messages.put_nowait(DISCONNECT)
        if leaves != "in the commit":
            await asyncio.Event().wait()

    async def endpoint(request):
        await write(request, (await request.body()).decode())
        if leaves == "before the stream":
            messages.put_nowait(DISCONNECT)
        return StreamingResponse(stream(), background=BackgroundTask(ran.append, True))

    async def heard():
        return messages.empty()

    async with slow_commits(db) as committing:
        first = asyncio.create_task(call(guarded(db, endpoint), body=messages))
        if commits := leaves == "in the commit":
            await committing()
            messages.put_nowait(DISCONNECT)
            await until(heard)
    reply = await first
    assert (len(ran), await counts(db)) == (commits, (commits, commits))
    assert commits or reply.status == 400


async def test_half_a_stream_is_not_stored_when_the_app_swallows_the_drains_cut(db):
    begun = asyncio.Event()

    async def stream():
        yield b"half"
        begun.set()
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()

    async def endpoint(request):
        await write(request)
        return StreamingResponse(stream())

    async with (
        testing.serving(guarded(db, endpoint), lifespan="off", requests_timeout=0.1) as server,
        httpx2.AsyncClient(timeout=60, trust_env=False, verify=False) as http,
    ):
        first = asyncio.create_task(http.post(server.url, headers={"Idempotency-Key": "k"}))
        await begun.wait()
        await server.stop()
        assert (await first).status_code == 503
    await until(lambda: no_key_is_held(db))
    assert await counts(db) == (0, 0)


async def test_a_task_that_answers_too_late_cannot_touch_the_connections_next_user(db):
    kept, paused = [], Paused()

    async def leaves_early(scope, receive, send):
        kept.append(send)

    app = guards.Idempotency(leaves_early, db=db, client=lambda scope: "late")
    assert (await call(app)).status == 500
    other = asyncio.create_task(call(guarded(db, paused.endpoint)))
    await paused.reached.wait()
    with pytest.raises(RuntimeError, match="after its request had ended"):
        await Response(status_code=409)({"type": "http"}, None, kept[0])
    paused.resume.set()
    assert (await other).status == 201
    assert await counts(db) == (1, 1)


@both_pools
@pytest.mark.parametrize("status", [201, 409, 500])
async def test_cancellation_at_every_await(db, status, caplog):
    app, retry = guarded(db, answering(status)), guarded(db, answering(201))

    async def cut(key, step):
        return await CancelledAt(call(app, key), step)

    async def all_returned():
        return db.get_size() == db.get_idle_size()

    async def all_rolled_back():
        """A session whose client has gone may have yet to run the statement that takes the lock."""
        return await db.fetchval(
            "SELECT count(*) = 1 FROM pg_stat_activity WHERE datname = current_database() "
            "AND backend_type = 'client backend' AND xact_start IS NOT NULL"
        )

    for step in itertools.count():
        await asyncio.gather(*(call(retry, "warm") for _ in range(2)))
        await db.execute("DELETE FROM notes; DELETE FROM lastcall_idempotency_keys")
        task = asyncio.create_task(cut("k", step))
        await asyncio.wait([task])
        await until(all_returned)
        await until(all_rolled_back)
        await until(lambda: no_key_is_held(db))
        again = await call(retry)
        assert again.status in (201, status)
        assert await counts(db) == (again.status == 201, 1)
        if not task.cancelled():
            break
    assert task.result().status == status and step > 5
    assert [record.message for record in caplog.records if record.levelname == "ERROR"] == []


async def test_a_database_that_is_frozen_or_down_is_a_503_and_nothing_runs(private_postgres):
    async with open_pool(private_postgres.url) as db:
        await guards.migrate(db)
        await db.execute(NOTES)
    async with open_pool(private_postgres.url, acquire_timeout=1, command_timeout=1) as db:
        for outage in private_postgres.freeze, private_postgres.stop:
            outage()
            reply = await call(guarded(db))
            assert (reply.status, reply.headers["retry-after"]) == (503, "1")
    private_postgres.start()
    async with open_pool(private_postgres.url) as db:
        assert await counts(db) == (0, 0)
