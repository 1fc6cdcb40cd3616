"""The Idempotency-Key header, and the hashes that are stored in place of what a client sent."""

import hashlib
import re
from collections.abc import Iterable

from lastcall.guards.refusal import Refusal

LONGEST_KEY = 255
# Some servers take a header of any size, and matching it would cost many times that in memory.
_LONGEST_VALUE = 1024

# RFC 9651: a String, then parameters, which mean nothing here.
_TEXT = rb'(?:[ !#-\[\]-~]|\\["\\])*'
_QUOTED = re.compile(
    rb'"(%s)"(?:; *[a-z*][a-z0-9_.*-]*(?:=(?:%%?"%s"|[!#-+\--:<-~]+))?)*' % (_TEXT, _TEXT)
)
# No comma, which is how a proxy joins two headers.
_BARE = re.compile(rb"[!#-+\--~]+")


def read_key(headers: Iterable[tuple[bytes, bytes]]) -> bytes | None:
    """The key, or None without the header."""
    values = [value.strip(b" \t") for name, value in headers if name == b"idempotency-key"]
    if not values:
        return None
    if len(values) > 1:
        raise Refusal(400, "Send one Idempotency-Key header, not several.")
    key = values[0]
    if len(key) > _LONGEST_VALUE:
        raise Refusal(
            400,
            f"Idempotency-Key must have 1 to {LONGEST_KEY} characters, "
            f"and {_LONGEST_VALUE} at most with its quotes, escapes and parameters.",
        )
    if quoted := _QUOTED.fullmatch(key):
        key = re.sub(rb"\\(.)", rb"\1", quoted[1])
    elif key and not _BARE.fullmatch(key):
        raise Refusal(
            400,
            "Idempotency-Key must be printable ASCII: in double quotes, "
            "or else with no space, comma or quote.",
        )
    if not 0 < len(key) <= LONGEST_KEY:
        raise Refusal(400, f"Idempotency-Key must have 1 to {LONGEST_KEY} characters.")
    return key


def host_hash(headers: Iterable[tuple[bytes, bytes]]) -> bytes:
    """Of the site that was asked for. Ports and IP addresses tell replicas apart, not sites."""
    fields = dict(headers)
    host = fields.get(b"x-forwarded-host") or fields.get(b"host", b"")
    name = host.split(b",")[0].split(b":")[0].lower().rstrip(b".")
    is_address = name.startswith(b"[") or name.replace(b".", b"").isdigit()
    return hash_of(b"" if is_address else name).hexdigest().encode()


def hash_of(*parts: bytes) -> "hashlib._Hash":
    """Each part follows its length, so no two lists of parts run together the same way."""
    return hashlib.sha256(b"".join(len(part).to_bytes(8) + part for part in parts))
