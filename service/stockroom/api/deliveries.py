"""The route that takes a delivery."""

import logging
import tempfile

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from lastcall.postgres import Unavailable
from stockroom.api.errors import Problem, Refusal
from stockroom.api.operation import Operation, connection, location, reply
from stockroom.deliveries import Job, JobPage, State
from stockroom.fields import JobId, PageSize
from stockroom.sheets import MAX_FAULTS, Fault, NotText, Sheet
from stockroom.stored_file import BadRows, Preview

log = logging.getLogger("stockroom")


class FileProblem(Problem):
    """Problem details that list what is wrong with a file."""

    errors: list[Fault] = msgspec.field(default_factory=list)


@Operation("GET", "/deliveries")
async def list_deliveries(
    request: Request, state: State | None = None, after: JobId | None = None, limit: PageSize = 100
) -> JobPage:
    """List deliveries, the newest first."""
    page: JobPage = await request.state.deliveries.page(state, after, limit)
    return page


_ANSWERS = {200: Preview, 202: Job, 415: Problem, 422: FileProblem}


@Operation("POST", "/deliveries", _ANSWERS, idempotent=True, uploads=True)
async def post_delivery(request: Request, dry_run: bool = False) -> Response:
    """Add a CSV file's rows to stock, as a job.

    The columns are `sku` and `quantity`, and optionally `name` and `price`, which create a product
    or replace its own. The whole file is checked and stored before the answer. With `dry_run`,
    nothing is kept, and an Idempotency-Key is not used up.
    """
    if request.headers.get("content-type", "").lower().startswith("multipart/"):
        raise Refusal(415, "Send the file itself as the body, as curl's --data-binary does.")
    state = request.state
    try:
        # The file has no name, so not even a killed process leaves it behind.
        with tempfile.TemporaryFile() as file:
            async for chunk in request.stream():
                await state.threads.run(file.write, chunk)
            sheet = await state.threads.run(Sheet, file)
            async with connection(request) as conn:
                if dry_run:
                    return reply(await state.deliveries.preview(conn, sheet))
                job = await state.deliveries.accept(conn, sheet)
    except Unavailable:
        raise
    except OSError as error:
        log.error("Cannot hold an upload in TMPDIR, which must be writable: %s", error)
        raise Refusal(503, "The server has no room for the file.") from None
    except NotText:
        raise Refusal(
            415,
            "The file is not text in UTF-8, UTF-16 or Windows-1252, mixes encodings, or is cut "
            "short. Save a workbook as CSV in UTF-8, and unpack an archive.",
        ) from None
    except BadRows as error:
        raise Refusal(422, _in_words(error.faults), errors=error.faults) from None
    return reply(job, 202, location=location(request, f"/jobs/{job.id}"))


def _in_words(faults: list[Fault]) -> str:
    first = f"Nothing was added. Line {faults[0].line}: {faults[0].reason}."
    if len(faults) == MAX_FAULTS:
        return f"{first} `errors` lists the first {MAX_FAULTS} faults; there may be more."
    return f"{first} `errors` lists {len(faults)} faults." if faults[1:] else first
