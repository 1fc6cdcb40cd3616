"""How the grace is divided among the phases. Arithmetic only: no clock and no I/O."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from lastcall.core.durations import format_duration
from lastcall.core.errors import SettingsError
from lastcall.core.phases import Phase
from lastcall.core.platforms import DEFAULT_GRACE as DEFAULT_GRACE
from lastcall.core.platforms import UNKNOWN, Platform

KUBERNETES_NOTICE = 5.0
UNWIND = 1.0  # the longest wait for `finally` blocks after a cancellation
LIFESPAN_EXIT = 2.0  # the most that is kept for it when there is no hook
HOOK_FLOOR = 1.0  # the time kept for each later hook group


@dataclass(frozen=True)
class Budget:
    """Every time here is in seconds, counted from the stop."""

    grace: float
    notice: float  # the longest, if it is automatic
    timeouts: Mapping[Phase, float]
    warnings: tuple[str, ...] = ()
    least_notice: float | None = None  # only if it is automatic
    # Time is kept only for what is there to use it.
    has_hooks: bool = True
    has_background: bool = True
    source: str = "given"  # of the grace

    @property
    def margin(self) -> float:
        """A twentieth of the grace, from 0.25 s to 1 s. A very short one can spare only a tenth."""
        return min(max(0.25, self.grace / 20), 1.0, self.grace / 10)

    @property
    def gone_by(self) -> float:
        return self.grace - self.margin

    @property
    def started_by(self) -> float:
        """Until when a worker may go on starting, for the sake of clients who are waiting."""
        return self.cancel_by(Phase.REQUESTS) / 2

    def ends_by(self, phase: Phase) -> float:
        """When `phase` is over at the latest, with the wait for its cancelled work."""
        if phase is Phase.HOOKS:
            # The other half of the margin is for the report and the interpreter's exit.
            return self.gone_by - self.margin / 2
        reserve = min(5.0, self.grace / 5) if self.has_hooks else 2 * self.margin
        if Phase.HOOKS in self.timeouts:
            reserve = max(reserve, min(self.timeouts[Phase.HOOKS] + self.margin, self.grace / 2))
        if phase is Phase.REQUESTS and self.has_background:
            reserve += min(2.0, self.grace / 10)
        return self.gone_by - reserve

    def cancel_by(self, phase: Phase) -> float:
        return (self.gone_by if phase is Phase.HOOKS else self.ends_by(phase)) - self.margin

    def deadline(self, phase: Phase, began: float) -> float:
        """When the work of a phase that began at `began` is cancelled."""
        return min(began + self.timeouts.get(phase, self.grace), self.cancel_by(phase))

    def unwound_by(self, phase: Phase, cancelled: float) -> float:
        """When work that was cancelled at `cancelled` is abandoned."""
        return min(cancelled + UNWIND, self.ends_by(phase))

    def latest_tasks_deadline(self, phase: Phase, began: float) -> float:
        """When tasks are cancelled at the latest, knowing that `phase` began at `began`."""
        if phase is Phase.NOTICE:
            phase, began = Phase.REQUESTS, began + self.notice
        if phase is Phase.REQUESTS:
            began = self.unwound_by(phase, self.deadline(phase, began))
        return self.deadline(Phase.TASKS, began)

    def __str__(self) -> str:
        least = "" if self.least_notice is None else f"{format_duration(self.least_notice)} to "
        parts = [f"notice {least}{format_duration(self.notice)}"]
        for phase in (Phase.REQUESTS, Phase.TASKS, Phase.HOOKS):
            part = f"{phase} until {format_duration(self.cancel_by(phase))}"
            if phase in self.timeouts:
                part += f" (at most {format_duration(self.timeouts[phase])})"
            parts.append(part)
        parts.append(f"gone by {format_duration(self.gone_by)}")
        return (
            f"grace {format_duration(self.grace)}: {', '.join(parts)}. The grace is {self.source}"
        )


def plan(
    grace: float | None,
    notice: float | Literal["auto"] | None,
    timeouts: Mapping[Phase, float],
    *,
    kubernetes: bool = False,
    platform: Platform = UNKNOWN,
) -> Budget:
    """The budget for these settings; None means that the user did not give one."""
    if grace == 0:
        raise SettingsError("--grace must be more than 0")
    default_notice = KUBERNETES_NOTICE if kubernetes else 0.0
    wanted_notice = default_notice if notice is None or notice == "auto" else notice
    allowed = f"{format_duration(platform.grace)}, which is {platform.source}"
    warnings = []
    if grace and platform.certain and grace > platform.grace:
        warnings.append(f"--grace {format_duration(grace)} is ignored: it is more than {allowed}")
        grace = None
    budget = Budget(grace or platform.grace, wanted_notice, timeouts)
    if grace is None:
        budget = replace(budget, source=platform.source)
        warnings += [platform.warning] if platform.warning else []
        crowded = notice == wanted_notice and wanted_notice >= budget.cancel_by(Phase.REQUESTS)
        if platform.certain:
            if crowded:
                ignored = f"--notice {format_duration(wanted_notice)} is ignored"
                warnings.append(f"{ignored}: it does not fit in {allowed}")
                budget, notice = replace(budget, notice=default_notice), None
        elif crowded or _outgrows(budget, platform):
            # Such settings show that the platform's default was raised.
            needed = max(DEFAULT_GRACE, _grace_needed(wanted_notice, timeouts))
            budget = replace(budget, grace=needed, source="assumed from the notice and timeouts")
            warnings.append(
                f"The notice and timeouts need a grace of {format_duration(needed)}. The platform "
                "must allow that long between SIGTERM and SIGKILL; give --grace to confirm it"
            )
    room = budget.cancel_by(Phase.REQUESTS)
    if notice is None:
        budget = replace(budget, notice=min(default_notice, room / 2))
    elif notice == "auto":
        budget = replace(budget, notice=room / 2, least_notice=min(default_notice, room / 2))
    elif notice >= room:
        raise SettingsError(
            f"--notice {format_duration(notice)} leaves requests no time: with a grace of "
            f"{format_duration(budget.grace)} they are cancelled {format_duration(room)} after the "
            "signal. Lower --notice or raise --grace"
        )
    return replace(budget, warnings=(*warnings, *_misfits(budget)))


def _outgrows(budget: Budget, platform: Platform) -> bool:
    if platform.grace < DEFAULT_GRACE:
        # uvicorn's users choose a timeout just under their platform's, with no thought of reserves.
        return any(timeout > platform.grace for timeout in budget.timeouts.values())
    return bool(_misfits(budget))


def _grace_needed(notice: float, timeouts: Mapping[Phase, float]) -> float:
    """Inverts `Budget.ends_by` for graces of 30 s and more, where the margin is 1 s."""
    requests = max(1.0, timeouts.get(Phase.REQUESTS, 0.0)) + 1
    tasks = max(2.0, timeouts.get(Phase.TASKS, 0.0) + 1)
    hooks = max(5.0, timeouts.get(Phase.HOOKS, 0.0) + 1)
    return max(notice + requests + tasks + hooks + 1, 2 * hooks)


def _misfits(budget: Budget) -> list[str]:
    """A warning for each timeout that the grace cuts short when earlier timeouts are used up."""
    warnings = []
    began = budget.notice
    for phase in (Phase.REQUESTS, Phase.TASKS, Phase.HOOKS):
        if phase not in budget.timeouts:
            continue
        deadline = budget.deadline(phase, began)
        if deadline - began < budget.timeouts[phase] - 1e-6:
            warnings.append(
                f"The {phase} timeout of {format_duration(budget.timeouts[phase])} does not fit "
                f"in the grace of {format_duration(budget.grace)}: {phase} may be cancelled "
                f"{format_duration(deadline)} after the signal"
            )
        began = budget.unwound_by(phase, deadline)
    return warnings


def hook_slot(now: float, deadline: float, end: float, later: int) -> tuple[float, float]:
    """When a hook group is cancelled and when it is abandoned, with `later` groups still to run.

    The time between `deadline` and `end` is for `finally` blocks. Each group gets its share.
    """
    floor = min(HOOK_FLOOR, max(0.0, deadline - now) / (later + 1))
    cancel = deadline - floor * later
    return cancel, cancel + max(0.0, end - deadline) / (later + 1)
