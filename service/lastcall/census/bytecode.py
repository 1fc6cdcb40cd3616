"""Turns a code object into a graph of steps. All that differs between Python versions is here.

The instructions are run on a stack of expressions in place of values. One that is not named
below is taken to combine its operands into one result.
"""

import dis
import heapq
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple


class Expr(NamedTuple):
    kind: str
    value: Any = None  # a name, a constant, or the keywords of a call
    parts: tuple["Expr", ...] = ()

    def walk(self) -> Iterator["Expr"]:
        pending = [self]
        while pending:
            yield (expr := pending.pop())
            pending += expr.parts[::-1]


NOTHING, _NULL = Expr("other"), Expr("null")
STARRED = ("*",)  # the keywords of a call such as `function(*args)`


@dataclass(eq=False)
class Step:
    """A call, await, with, leave, iter, next, store, delete, branch, yield, return or raise."""

    kind: str
    expr: Expr = NOTHING
    target: Expr = NOTHING  # of a store
    offset: int = -1
    line: int | None = None
    after: list["Step"] = field(default_factory=list)  # if there are two, the true one is first
    handler: "Step | None" = None
    within: tuple[Expr, ...] = ()  # the context managers that are open
    awaited: bool = False
    used: bool = True  # its result is


_NO_RESULT = (
    *("POP_", "END_", "DELETE_", "STORE_", "LIST_", "DICT_", "NOP", "NOT_TAKEN", "RESUME"),
    *("EXTENDED_ARG", "MAKE_CELL", "COPY_FREE_VARS", "TO_BOOL", "UNARY_NOT", "GET_AWAITABLE"),
)
_GIVE_A_RESULT = ("CALL", "END_SEND", "JUMP_BACKWARD_NO_INTERRUPT")
_SCOPES = {"FAST": "name", "DEREF": "name", "CLOSURE": "name", "GLOBAL": "global", "NAME": "global"}


class Decoder:
    def __init__(self, code: CodeType) -> None:
        listing = dis.Bytecode(code)
        self.at: dict[int, Step] = {}  # by offset, the step that is under way there
        self._code = code
        self._handlers = listing.exception_entries  # type: ignore[attr-defined]
        self._ops = list(listing)
        self._index = {op.offset: index for index, op in enumerate(self._ops)}
        self._labels: dict[int, tuple[Step, list[Expr]]] = {}
        self._calls: dict[int, Step] = {}  # by the identity of the expression
        self._pending: list[int] = []
        self._keywords: tuple[str, ...] = ()
        self.entry = Step("entry", after=[self._label(0, [])])
        while self._pending:
            self._run(heapq.heappop(self._pending))

    def _label(self, offset: int, stack: list[Expr]) -> Step:
        if offset not in self._labels:
            self._labels[offset] = Step("label", offset=offset), stack.copy()
            heapq.heappush(self._pending, offset)
        label, held = self._labels[offset]
        for depth, (old, new) in enumerate(zip(held, stack, strict=False)):
            if old is not new and old != new:
                held[depth] = Expr("other", None, (old, new))
        return label

    def _handler(self, offset: int) -> Step | None:
        for each in self._handlers:
            if each.start <= offset < each.end:
                kept = [*self._stack, *[NOTHING] * each.depth][: each.depth]
                return self._label(each.target, kept + [NOTHING] * (each.lasti + 1))
        return None

    def _run(self, offset: int) -> None:
        """From a label to the next jump."""
        self._last, self._stack = self._labels[offset][0], self._labels[offset][1].copy()
        for index in range(self._index[offset], len(self._ops)):
            self._op = op = self._ops[index]
            if op.offset != offset and op.is_jump_target and op.opname != "SEND":
                self._last.after = [self._label(op.offset, self._stack)]
                return
            self._previous = self._ops[index - 1]
            self._following = self._ops[min(index + 1, len(self._ops) - 1)].offset
            leaves = self._leave(op.opname, op.argval)
            if not leaves:
                self._compute(op.opname, op.arg or 0, op.argval)
            self.at[op.offset] = self._last
            if leaves:
                return

    def _emit(self, kind: str, expr: Expr = NOTHING, target: Expr = NOTHING) -> Step:
        op = self._op
        step = Step(kind, expr, target, op.offset, op.positions and op.positions.lineno)
        step.within = tuple(each.parts[0] for each in self._stack if each.kind == "leave")
        if kind not in ("branch", "return", "next"):
            step.handler = self._handler(op.offset)
        self._last.after, self._last = [step], step
        return step

    def _pop(self, count: int) -> tuple[Expr, ...]:
        return tuple(reversed([self._stack.pop() for _ in range(count) if self._stack]))

    def _effect(self, *, jump: bool = False) -> int:
        return dis.stack_effect(self._op.opcode, self._op.arg, jump=jump)

    def _leave(self, name: str, value: Any) -> bool:
        """The instructions after which the next one does not simply follow."""
        stack = self._stack
        if name in ("RETURN_VALUE", "RETURN_CONST"):
            self._emit("return", stack[-1] if name == "RETURN_VALUE" else Expr("const", value))
        elif name in ("RAISE_VARARGS", "RERAISE"):
            self._emit("raise")
        elif name == "SEND":  # the little loop of an `await` is no loop of the program's
            awaited = stack[-2]
            if awaited.kind not in ("call", "next", "entered") or self._last.kind == "label":
                self._emit("await", awaited)
            self._last.awaited = True
            results = [awaited] * (1 + self._effect(jump=True))
            self._last.after = [self._label(value, stack[:-1] + results)]
        elif name in ("FOR_ITER", "GET_ANEXT"):
            if stack[-2:-1] == [Expr("empty")]:  # from Python 3.12, a comprehension is inline
                stack[-2] = Expr("comprehension", None, (stack[-1],))
            step = self._emit("next", item := Expr("next", None, (stack[-1],)))
            ended = self._handler(self._op.offset)
            if name == "FOR_ITER":
                step.handler = ended
                ended = self._label(value, [*stack, item][: len(stack) + self._effect(jump=True)])
            assert ended
            if name == "GET_ANEXT":
                step.handler, step.awaited = self._handler(ended.offset), True
                sending = self._ops[self._index[self._following] + 1 :][:2]
                self._following = next(op.argval for op in sending if op.opname == "SEND")
                stack += [item] * (sys.version_info >= (3, 12))
            step.after = [self._label(self._following, [*stack, item]), ended]
        elif "JUMP" in name and "_IF_" in name:
            test = stack.pop()
            jumped = self._label(value, [*stack, test] if name.endswith("OR_POP") else stack)
            ways = [jumped, self._label(self._following, stack)]
            test = Expr("compare", None, (test,)) if name.endswith("NONE") else test
            is_inverted = "FALSE" in name or "NOT_NONE" in name
            self._emit("branch", test).after = ways[::-1] if is_inverted else ways
        elif name.startswith("JUMP"):
            self._last.after = [self._label(value, stack)]
        else:
            return False
        return True

    def _compute(self, name: str, arg: int, value: Any) -> None:
        stack, (verb, _, noun) = self._stack, name.partition("_")
        if noun.partition("_")[0] in _SCOPES and verb in ("LOAD", "STORE", "DELETE"):
            self._variables(name, value)
        elif name in ("LOAD_CONST", "LOAD_SMALL_INT"):
            stack.append(Expr("slice") if type(value) is slice else Expr("const", value))
        elif name in ("LOAD_ATTR", "LOAD_METHOD"):
            stack += [Expr("attr", value, self._pop(1)), *[_NULL] * self._effect()]
        elif name in ("BINARY_SUBSCR", "BINARY_SLICE") or self._op.argrepr == "[]":
            stack.append(self._item(name))
        elif verb in ("STORE", "DELETE") and noun in ("ATTR", "SUBSCR", "SLICE"):
            target = Expr("attr", value, self._pop(1)) if noun == "ATTR" else self._item(name)
            self._emit(verb.lower(), stack.pop() if verb == "STORE" else NOTHING, target)
        elif name in ("CALL", "CALL_KW", "CALL_FUNCTION_EX"):
            self._call(name, arg)
        elif name in ("BEFORE_WITH", "BEFORE_ASYNC_WITH"):
            manager = self._pop(1)
            self._emit("with", manager[0])
            stack += [Expr("leave", None, manager), Expr("entered", None, manager)]
        elif name == "LOAD_SPECIAL":
            kind = "leave" if "exit" in self._op.argrepr else "with"
            stack += [Expr(kind, None, self._pop(1)), _NULL]
        elif name == "KW_NAMES":
            self._keywords = self._code.co_consts[arg]
        elif name == "COPY":
            stack.append(stack[-arg])
        elif name == "SWAP":
            stack[-1], stack[-arg] = stack[-arg], stack[-1]
        elif name in ("GET_ITER", "GET_AITER"):
            self._emit("iter", stack[-1])
        elif name == "YIELD_VALUE":
            self._emit("yield", stack.pop())
            stack.append(NOTHING)
        elif name == "PUSH_NULL":
            stack.append(_NULL)
        elif name != "PRECALL":
            self._combine(name, arg)

    def _combine(self, name: str, arg: int) -> None:
        stack, effect = self._stack, self._effect()
        if name == "POP_TOP" and stack and self._previous.opname.startswith(_GIVE_A_RESULT):
            self._calls.get(id(stack[-1]), Step("")).used = False
        if name in ("LIST_APPEND", "LIST_EXTEND", "SET_ADD", "SET_UPDATE", "DICT_MERGE", "MAP_ADD"):
            added = self._pop(-effect)
            stack[-arg] = Expr("other", None, (stack[-arg], *added))
        elif name.startswith(_NO_RESULT):
            self._pop(-effect)
        elif name.startswith("BUILD_") and not arg:
            stack.append(Expr("empty"))
        elif name.startswith("UNPACK_"):
            whole = stack.pop()
            if whole.kind == "tuple" and len(whole.parts) == effect + 1:
                stack += whole.parts[::-1]
            else:
                stack += [Expr(kind, None, (whole,)) for kind in ("unpacked", *["other"] * effect)]
        elif name == "WITH_EXCEPT_START":
            manager = next(each for each in stack[::-1] if each.kind == "leave")
            stack.append(Expr("catch", "with", manager.parts))
        elif name == "CHECK_EXC_MATCH":
            stack.append(Expr("catch", None, self._pop(1)))
        elif effect > 0:
            stack += [NOTHING] * effect
        elif name != "RETURN_GENERATOR":
            kind = "less" if self._op.argrepr == "-=" else _KINDS.get(name, "other")
            stack.append(Expr(kind, None, self._pop(1 - effect)))

    def _variables(self, name: str, value: Any) -> None:
        """From Python 3.13, one instruction may load or store two."""
        kind, names = _SCOPES[name.split("_")[1]], value if type(value) is tuple else (value,)
        verbs = [word for word in name.split("_") if word in ("LOAD", "STORE", "DELETE")]
        if name == "LOAD_GLOBAL" and self._effect() == 2:
            self._stack.append(_NULL)
        for verb, each in zip(verbs, names, strict=True):
            if verb == "STORE":
                self._emit("store", self._stack.pop(), Expr(kind, each))
            elif verb == "LOAD":
                self._stack.append(NOTHING if "CLEAR" in name else Expr(kind, each))

    def _item(self, name: str) -> Expr:
        key = Expr("slice", None, self._pop(2)) if name.endswith("SLICE") else self._stack.pop()
        return Expr("item", None, (self._stack.pop(), key))

    def _call(self, name: str, count: int) -> None:
        keywords = self._stack.pop().value if name == "CALL_KW" else self._keywords
        keywords = STARRED if name == "CALL_FUNCTION_EX" else keywords
        taken = self._pop(1 - self._effect() if name == "CALL_FUNCTION_EX" else count + 2)
        parts, self._keywords = tuple(each for each in taken if each is not _NULL), ()
        if parts[0].kind in ("with", "leave"):
            self._emit(parts[0].kind, parts[0].parts[0])
            self._stack.append(Expr("entered", None, parts[0].parts))
            return
        self._stack.append(Expr("call", keywords, parts))
        step = self._calls[id(self._stack[-1])] = self._emit("call", self._stack[-1])
        if self._previous.opname == "PRECALL":  # which in Python 3.11 may make the call itself
            self.at[self._previous.offset] = step


_KINDS = {
    **dict.fromkeys(("COMPARE_OP", "IS_OP", "CONTAINS_OP"), "compare"),
    **dict.fromkeys(("BUILD_STRING", "FORMAT_VALUE", "FORMAT_SIMPLE"), "text"),
    "BUILD_TUPLE": "tuple",
    "BUILD_SLICE": "slice",
    "MAKE_FUNCTION": "function",
    "SET_FUNCTION_ATTRIBUTE": "function",
}
