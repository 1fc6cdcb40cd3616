"""An app that starts a worker as a bare task, with no stop token, and cancels it as it exits."""

import asyncio
import os
from contextlib import asynccontextmanager

from starlette.applications import Starlette

import lastcall
from lastcall.jobs import Jobs
from lastcall.postgres import open_pool


@asynccontextmanager
async def lifespan(app):
    async with open_pool(os.environ["URL"]) as db:
        jobs = Jobs(db)
        jobs.schedule("unhandled", "@yearly")

        @jobs.handler("slow")
        async def slow(batch):
            print("began")
            await lastcall.current().stop.wait()
            await (await batch.connection()).execute("SELECT pg_sleep(0.3)")
            return batch.done()

        worker = asyncio.create_task(jobs.work(), name="job worker")
        yield
        worker.cancel()
        await asyncio.wait([worker])


app = Starlette(lifespan=lifespan)
