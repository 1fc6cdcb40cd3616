"""An app whose release is the words in the file that RELEASE names, read once at import."""

import asyncio
import enum
import os
import re
import signal
import subprocess
import time
from pathlib import Path

from prometheus_client import Counter, Gauge

import lastcall
from tests.benchmarks.apps.bare import BODY

RELEASE = Path(os.environ["RELEASE"]).read_text()
LEAKED = []
VISITS = Counter("visits", "Visits")
Gauge("release", "Always 1").set(1)


def say(text):
    os.write(1, f"{text}\n".encode())


say(f"imported in {os.getpid()}")
if "broken" in RELEASE:
    raise RuntimeError("this release is broken")
if "undecodable" in RELEASE:
    raise RuntimeError("cannot read " + os.fsdecode(b"caf\xe9"))
if "hangs" in RELEASE:
    say("importing")
    time.sleep(600)
if "sluggish" in RELEASE:
    time.sleep(2)
if "handler" in RELEASE:
    signal.signal(signal.SIGTERM, lambda *_: say("own handler"))


class Name(enum.StrEnum):
    REASON = "the app asked"
    HOOK = "flush"


async def crash():
    raise RuntimeError("the consumer broke")


async def app(scope, receive, send):
    life = lastcall.current()
    if scope["type"] == "lifespan":
        await receive()
        await send({"type": "lifespan.startup.complete"})
        await receive()
        say("lifespan closed")
        return await send({"type": "lifespan.shutdown.complete"})
    path, status, body = scope["path"], 200, f"{os.getpid()} {RELEASE}".encode()
    if path != "/":
        say(f"entered {path} in {os.getpid()}")
    match path:
        case "/":
            VISITS.inc()
            await asyncio.sleep(0.002)
            body = BODY
        case "/until-stop":
            await life.stop_at("requests").wait()
        case "/forever":
            await asyncio.Event().wait()
        case "/hold-gil":
            re.match("(a+)+$", "a" * 64 + "b")
        case "/block":
            while Path(os.environ["RELEASE"]).read_text() == RELEASE:
                time.sleep(0.01)
        case "/leak":
            LEAKED.append(b"x" * (200 << 20))
        case "/stop":
            life.on_shutdown(lambda: None, name=Name.HOOK)
            life.request_stop(Name.REASON)
        case "/crash":
            life.spawn(crash, critical=True)
        case "/bad-hook":
            life.on_shutdown(crash)
        case "/orphan":
            body = subprocess.check_output(["sh", "-c", "sleep 0.2 >/dev/null & echo $!"]).strip()
        case "/exists":
            body = str(os.path.exists(f"/proc/{int(scope['query_string'])}")).encode()
        case "/environment":
            body = " ".join(name for name in os.environ if name.startswith("LISTEN_")).encode()
        case "/readyz":
            status = 404
    headers = [(b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    return await send({"type": "http.response.body", "body": body})
