"""What `watch` shows of itself: the last pass and its own health, in the log and to the listener."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from reconciler.engine.control import clock
from reconciler.engine.passes.run import Done
from reconciler.engine.watch.log import Log
from reconciler.model.diagnostics import Diagnostic, Refusal
from reconciler.model.health import Health
from reconciler.model.layout import UNKNOWN
from reconciler.model.plan import Plan


@dataclass(eq=False)
class View:
    log: Log
    plan: Plan | None = None
    health: Health = field(default_factory=Health)
    failing: bool = False
    _config_problems: tuple[Diagnostic, ...] = ()

    def config_has(self, problems: tuple[Diagnostic, ...]) -> None:
        """A commit that is not taken starts no pass, and is shown at once all the same."""
        before = self._config_problems
        self.log.problems(problems)
        self.log.forget(set(before) - set(problems))
        if before and not problems:
            self.log.say("info", "config-ok", "the newest config is valid and within reach again")
        if self.plan and problems != before:
            rest = [diagnostic for diagnostic in self.plan.diagnostics if diagnostic not in before]
            self.plan = replace(self.plan, diagnostics=[*problems, *rest])
        self._config_problems, self.health = problems, replace(self.health, config_ok=not problems)

    def failed(self, refused: Refusal) -> None:
        self.log.problems(refused.diagnostics)
        self.failing, self.health = True, replace(self.health, failed_passes=self.health.failed_passes + 1)

    def wrote(self, done: Done) -> None:
        writes, failed = self.health.writes + done.writes, self.health.failed_writes + done.failed_writes
        self.health = replace(self.health, writes=writes, failed_writes=failed)

    def passed(self, plan: Plan, more: Sequence[Diagnostic], seconds: float, *, swept: bool) -> None:
        diagnostics, last = [*plan.diagnostics, *more], self.plan
        self.log.problems(diagnostics)
        if last:
            ended = {found for found in last.diagnostics if found.subject} - {*diagnostics, *self._config_problems}
            self.log.forget(ended)
        shown = _with_measurements(plan, last) if last and not swept else plan
        self.plan = replace(shown, diagnostics=[*self._config_problems, *diagnostics])
        self.failing = any(diagnostic.code == "interrupted" for diagnostic in diagnostics)
        table = plan.ledger.caps
        self.health = replace(
            self.health,
            passes=self.health.passes + 1,
            failed_passes=self.health.failed_passes + self.failing,
            last_pass_at=clock(),
            last_pass_seconds=seconds,
            unreachable_nodes=len(set(table.layout.node_of[table.unread_since != UNKNOWN].tolist())),
        )


def _with_measurements(plan: Plan, last: Plan) -> Plan:
    """A pass between sweeps measures nothing, so the last sweep's measurements stay on show."""
    meters = {budget.name: budget.measured for budget in last.budgets if budget.measured is not None}
    if not meters and not last.draw:
        return plan
    drawn = {name: group.measured_watts for name, group in last.groups.items()}
    return replace(
        plan,
        draw={node: draws for node, draws in last.draw.items() if node in plan.site.nodes},
        groups={
            name: group._replace(measured_watts=drawn.get(name) if group.gpus else None)
            for name, group in plan.groups.items()
        },
        budgets=[budget._replace(measured=meters.get(budget.name)) for budget in plan.budgets],
    )
