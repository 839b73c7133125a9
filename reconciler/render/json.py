"""Render the public JSON. It has a versioned shape of its own, so the model can change without breaking scripts."""

import json
from collections.abc import Iterable
from datetime import datetime
from math import isfinite
from typing import Any

from pydantic.alias_generators import to_camel

from reconciler.model.diagnostics import Diagnostic
from reconciler.model.ledger import Hold, Ledger, held_element
from reconciler.model.plan import BudgetReport, GroupReport, Plan, QuotaReport
from reconciler.model.reports.capacity import Capacity, CapacityOption
from reconciler.model.reports.explanation import CapExplanation, Explanation, GroupShare, ScopeItem
from reconciler.model.reports.group_cost import GroupCost
from reconciler.model.reports.history import PassRecord
from reconciler.model.reports.job_power import JobEffect, JobPower
from reconciler.model.reports.target_preview import TargetPreview
from reconciler.model.reports.verdict import Assessment
from reconciler.model.site import Revision, Site
from reconciler.model.units import format_time, plain
from reconciler.render.wording.verdict import limit_on_caps

FORMAT = 1

_Object = dict[str, Any]

_FAILED = Assessment("unknown", "the command failed before it could judge the site")


def plan_json(plan: Plan) -> str:
    return _dump(_plan(plan))


def refused_plan_json(plan: Plan) -> str:
    """For a plan that was refused. It was not carried out, so it is never reported as compliant."""
    return _dump(_plan(plan) | {"compliant": False} | _assessment(plan.assessment or _FAILED))


def _plan(plan: Plan) -> _Object:
    layout = plan.site.layout
    return _envelope(plan.site.revision, plan.diagnostics, plan.assessment, compliant=plan.compliant) | {
        "changes": [{"kind": c.kind, "name": c.name, "op": c.op, "patch": c.patch} for c in plan.changes],
        "actions": [
            {
                "verb": verb,
                "group": group,
                "node": node,
                "cpus" if cpu else "gpus": indexes,
                "before": before,
                "after": after,
                "reason": reason,
            }
            for verb, group, node, cpu, indexes, before, after, reason in plan.actions
        ],
        "results": dict(plan.results),
        "caps": layout.by_node(plan.caps),
        "groups": {name: _group(group, plan.external_id(name)) for name, group in plan.groups.items()},
        "budgets": [_budget(budget) for budget in plan.budgets],
        "quotas": [_quota(quota) for quota in plan.quotas],
        "diversity": [{"name": rule.name, "violation": rule.violation} for rule in plan.diversity],
        "at": format_time(plan.now),
        "cpuCaps": layout.by_node(plan.caps, cpus=True) if any(layout.cpus) else {},
        "simulated": [name for name in layout.nodes if name in plan.site.simulated],
        "draw": dict(plan.draw),
        "moves": [
            {"kind": m.kind, "group": m.group, "gained": m.gained, "lost": m.lost, "reason": m.reason}
            for m in plan.moves
        ],
        "profileChanges": [
            {"group": c.group, "node": c.node, "gpus": c.indexes, "profiles": c.profiles} for c in plan.profile_changes
        ],
        "upcoming": [
            {"at": format_time(e.at), "kind": e.kind, "name": e.name, "description": e.description}
            for e in plan.upcoming
        ],
        "jobPower": [_job_effect(effect) for effect in plan.job_effects],
        "previews": [_preview(preview) for preview in plan.previews],
        **_holds_and_pause(plan.ledger, plan.now),
    }


def failure_json(diagnostics: Iterable[Diagnostic]) -> str:
    # A script that reads only `compliant` must not take a failure for good news.
    return _dump(_envelope(None, diagnostics, _FAILED, compliant=False))


def validation_json(site: Site, diagnostics: Iterable[Diagnostic]) -> str:
    counts = {
        "documents": len(site.documents),
        "elements": len(site.elements),
        "nodes": len(site.nodes),
        "gpus": site.gpu_count,
        "groups": len(site.groups),
    }
    return _dump(_envelope(site.revision, diagnostics, None, compliant=True) | {"counts": counts})


def quota_json(plan: Plan) -> str:
    return _dump(
        _envelope(plan.site.revision, plan.diagnostics, plan.assessment, compliant=plan.compliant)
        | {
            "groups": {
                name: _group(group, plan.external_id(name)) for name, group in plan.groups.items() if group.tenant
            },
            "quotas": [_quota(quota) for quota in plan.quotas],
        }
    )


def explanation_json(explanation: Explanation) -> str:
    return _dump(
        {
            "format": FORMAT,
            "kind": explanation.kind,
            "name": explanation.name,
            "facts": explanation.facts,
            "group": explanation.group and _group(explanation.group, explanation.external_id),
            "caps": [_cap_explanation(cap) for cap in explanation.caps],
            "budgets": [_budget(budget) for budget in explanation.budgets],
            "standings": [_group_share(share) for share in explanation.standings],
            "quotas": [_quota(quota) for quota in explanation.quotas],
            "groups": {name: _group(report, external_id) for name, report, external_id in explanation.groups},
            "violation": explanation.violation,
            "scopeItems": [_scope_item(item) for item in explanation.scope_items],
            "diagnostics": _diagnostics(explanation.diagnostics),
        }
    )


def capacity_json(capacity: Capacity) -> str:
    return _dump(
        {
            "format": FORMAT,
            **_revision(capacity.revision),
            "at": format_time(capacity.at),
            "elements": capacity.elements,
            "model": capacity.model,
            "bundle": capacity.bundle,
            "options": {option.name: _capacity_option(option) for option in capacity.options},
            "diagnostics": _diagnostics(capacity.diagnostics),
        }
    )


def history_json(records: Iterable[PassRecord]) -> str:
    return _dump({"format": FORMAT, "passes": [_pass(record) for record in records], "diagnostics": []})


def diagnostic_object(diagnostic: Diagnostic) -> _Object:
    return {
        "severity": diagnostic.severity,
        "code": diagnostic.code,
        "message": diagnostic.message,
        "file": diagnostic.file,
        "line": diagnostic.line,
    }


def _dump(value: _Object) -> str:
    # No indent, which would give up the C encoder; ASCII only, so that no control character reaches a terminal.
    return json.dumps(value, check_circular=False) + "\n"


def _envelope(
    revision: Revision | None, diagnostics: Iterable[Diagnostic], assessment: Assessment | None, *, compliant: bool
) -> _Object:
    return {
        "format": FORMAT,
        **_revision(revision),
        "compliant": compliant,
        **_assessment(assessment),
        "changes": [],
        "actions": [],
        "results": {},
        "caps": {},
        "groups": {},
        "budgets": [],
        "quotas": [],
        "diversity": [],
        "diagnostics": _diagnostics(diagnostics),
    }


def _assessment(assessment: Assessment | None) -> _Object:
    age = assessment.oldest_reading_seconds if assessment else None
    return {
        "verdict": assessment and assessment.verdict,
        "verdictReason": assessment and assessment.reason,
        "oldestReadingSeconds": None if age is None else plain(round(age, 3)),
        "doubtfulNodes": assessment.doubtful_nodes if assessment else (),
        "cannotEnforce": assessment and assessment.cannot_enforce,
    }


def _revision(revision: Revision | None) -> _Object:
    return {"revision": revision and revision.commit, "dirty": revision is not None and revision.dirty}


def _watts(watts: float | None) -> float | None:
    return plain(watts) if watts is not None and isfinite(watts) else None


def _share(share: float | None) -> float | None:
    return None if share is None else round(share, 4)


def _basis(*, measured: bool) -> str:
    return "measured" if measured else "caps"


def _time(time: datetime | None) -> str | None:
    return format_time(time) if time else None


def _diagnostics(diagnostics: Iterable[Diagnostic]) -> list[_Object]:
    return [diagnostic_object(diagnostic) for diagnostic in diagnostics]


def _group(group: GroupReport, external_id: str | None) -> _Object:
    return {
        "status": group.status,
        "bundle": group.bundle,
        "priority": group.priority,
        "gpus": group.gpus,
        "requestedWatts": group.requested_watts,
        "grantedWatts": group.granted_watts,
        "lentWatts": group.lent_watts,
        "borrowedWatts": group.borrowed_watts,
        "measuredWatts": _watts(group.measured_watts),
        "throughput": _share(group.throughput),
        "tenant": group.tenant,
        "externalId": external_id,
        "reason": group.reason,
    }


def _budget(budget: BudgetReport) -> _Object:
    return {
        "name": budget.name,
        "limit": _watts(budget.limit),
        "load": _watts(budget.load),
        "uncappedLoad": _watts(budget.uncapped_load),
        "target": budget.target,
        "compliant": bool(budget.compliant),
        "verdict": budget.verdict,
        "kind": budget.kind,
        "loadBefore": _watts(budget.load_before),
        "measured": _watts(budget.measured),
        "basis": _basis(measured=budget.by_meter),
        "capLimit": _watts(limit_on_caps(budget)),
    }


def _quota(quota: QuotaReport) -> _Object:
    return {
        "tenant": quota.tenant,
        "resource": quota.resource,
        "flavor": quota.flavor,
        "guaranteed": quota.guaranteed,
        "used": quota.used,
        "borrowed": quota.borrowed,
        "waiting": quota.waiting,
        "nextExpiry": _time(quota.next_expiry),
        "borrowingLimit": quota.borrowing_limit,
        "lendingLimit": quota.lending_limit,
    }


def _hold(key: str, hold: Hold) -> _Object:
    return {
        "element": held_element(key, hold),
        "limit": _watts(hold.limit),
        "basis": _basis(measured=hold.measured),
        "until": format_time(hold.until),
        "reason": hold.reason,
        "by": hold.by,
        "id": hold.id or key,
        "source": hold.source,
        "start": _time(hold.start),
    }


def _preview(preview: TargetPreview) -> _Object:
    return {
        "name": preview.name,
        "element": preview.element,
        "limit": preview.limit and _watts(preview.limit),
        "start": format_time(preview.start),
        "loadBefore": preview.load_before,
        "load": preview.load,
        "met": preview.met,
        "costs": [_cost(cost) for cost in preview.costs],
    }


def _cost(cost: GroupCost) -> _Object:
    return {
        "group": cost.group,
        "priority": cost.priority,
        "wattsBefore": cost.watts_before,
        "wattsAfter": cost.watts_after,
        "throughputBefore": _share(cost.throughput_before),
        "throughputAfter": _share(cost.throughput_after),
    }


def _holds_and_pause(ledger: Ledger, now: datetime) -> _Object:
    pause = ledger.pause
    return {
        "holds": [_hold(key, hold) for key, hold in ledger.holds_in_force(now).items()],
        "futureHolds": [_hold(key, hold) for key, hold in ledger.holds_to_come(now).items()],
        "pendingTargets": [
            {
                "name": name,
                "element": t.element,
                "limit": t.limit and _watts(t.limit),
                "basis": _basis(measured=t.measured),
                "begins": _time((t.window(now) or t).begins),
                "end": _time((t.window(now) or t).end),
            }
            for name, t in ledger.pending_targets.items()
        ],
        "pause": pause and {"since": format_time(pause.since), "reason": pause.reason, "by": pause.by},
    }


def _group_share(share: GroupShare) -> _Object:
    return {
        "group": share.group,
        "priority": share.priority,
        "requestedWatts": share.requested_watts,
        "grantedWatts": share.granted_watts,
        "eligible": share.eligible,
    }


def _cap_explanation(cap: CapExplanation) -> _Object:
    return {
        "nodes": cap.nodes,
        "cpus" if cap.cpu else "gpus": cap.indexes,
        "group": cap.group,
        "present": cap.present,
        "grant": cap.grant,
        "request": cap.request,
        "floor": cap.floor,
        "sources": [{"policy": s.policy, "value": s.value, "origin": s.origin} for s in cap.sources],
        "why": cap.why,
        "binding": cap.binding and _budget(cap.binding),
        "ahead": [_group_share(share) for share in cap.ahead],
    }


def _scope_item(item: ScopeItem) -> _Object:
    return {
        "name": item.name,
        "nodes": item.nodes,
        "limit": item.limit,
        "present": item.present,
        "violation": item.violation,
        "note": item.note,
    }


def _job_effect(effect: JobEffect) -> _Object:
    return {
        "scheduler": effect.scheduler,
        "match": {to_camel(fact): names for fact, names in effect.match.items()},
        "models": effect.models,
        "nodes": effect.nodes,
        "changed": effect.changed,
        "before": _job_power(effect.before),
        "after": _job_power(effect.after),
    }


def _job_power(power: JobPower) -> _Object:
    return {
        "rule": power.rule,
        "bundle": power.bundle,
        "cap": power.cap,
        "floor": power.floor,
        "priority": power.priority,
    }


def _capacity_option(option: CapacityOption) -> _Object:
    return {
        "nodes": option.nodes,
        "gpus": option.gpus,
        "gpuWatts": option.gpu_watts,
        "nodeWatts": _watts(option.node_watts),
        "throughput": _share(option.throughput),
        "stoppedBy": [
            {
                "name": budget.name,
                "kind": budget.kind,
                "limit": _watts(budget.limit),
                "target": budget.target,
                "spareWatts": _watts(budget.spare_watts),
                "wattsPerNode": _watts(budget.watts_a_node),
            }
            for budget in option.stopped_by
        ],
        "costs": [_cost(cost) for cost in option.costs],
    }


def _pass(record: PassRecord) -> _Object:
    ids = record.external_ids
    return {
        "number": record.number,
        "at": format_time(record.at),
        "trigger": record.trigger,
        "by": record.by,
        **_revision(record.revision),
        "author": record.revision and record.revision.author,
        "subject": record.revision and record.revision.subject,
        "compliant": record.compliant,
        "changes": record.changes,
        "actions": [
            {
                "verb": s.verb,
                "group": s.group,
                "externalId": ids.get(s.group or ""),
                "nodes": s.nodes,
                "chips": s.chips,
                "watts": s.watts,
                "reason": s.reason,
            }
            for s in record.steps
        ],
        "moves": [
            {"kind": move.kind, "group": move.group, "externalId": ids.get(move.group), "reason": move.reason}
            for move in record.moves
        ],
        "results": dict(record.results),
        "diagnostics": _diagnostics(record.diagnostics),
    }
