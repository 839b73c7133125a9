import json
from dataclasses import replace

import jsonpatch
import pytest

from reconciler.model.plan import Change
from reconciler.render.wording.document_changes import ChangeLine, change_lines
from tests.support.planning.plans import plan, site

RACKS = [{"name": "rack-a", "limit": 1000}, {"name": "rack-b", "limit": 2000}]
EDITS = {
    "a value": ({"priority": 0}, {"priority": 20}, "priority 0 → 20"),
    "watts": ({"limit": 1}, {"limit": 90_000}, "limit 1 W → 90,000 W"),
    "a flag": ({"active": True}, {"active": False}, "active true → false"),
    "an addition": ({}, {"tenant": "lab"}, "tenant → lab"),
    "a removal": ({"tenant": "lab"}, {}, "tenant removed"),
    "a key with a slash": ({"r": {"a.com/gpu": 1}}, {"r": {"a.com/gpu": 2}}, "r.a.com/gpu 1 → 2"),
    "members": ({"members": ["n1"]}, {"members": ["n2", "n3"]}, "members gains n[2-3] and loses n1"),
    "a list that shrank": ({"elements": RACKS}, {"elements": RACKS[:1]}, "elements loses rack-b"),
    "inside a named item": (
        {"elements": RACKS},
        {"elements": [RACKS[0], {"name": "rack-b", "limit": 1500}]},
        "elements[rack-b].limit 2,000 W → 1,500 W",
    ),
    "numbers": ({"caps": {"n1": [500, 600]}}, {"caps": {"n1": [500, 700]}}, "caps.n1 [500, 600] → [500, 700]"),
}


def editing(old, new):
    patch = jsonpatch.make_patch({"spec": old}, {"spec": new}).patch
    return plan(site(documents={"Kind/x": json.dumps({"spec": new})}), changes=[Change("Kind", "x", "update", patch)])


@pytest.mark.parametrize(("old", "new", "detail"), EDITS.values(), ids=EDITS)
def test_an_edit_names_its_field(old, new, detail):
    applied = {"Kind/x": json.dumps({"spec": old})}
    assert change_lines(replace(editing(old, new), applied=applied)) == [ChangeLine("update", "Kind/x", detail)]


def test_without_the_old_document_the_new_value_is_told():
    (line,) = change_lines(editing({"members": ["n1"]}, {"members": ["n1", "n2"]}))
    assert line.detail == "members → n[1-2]"


def test_a_kueue_object_is_told_from_its_patch_alone():
    patch = [{"op": "replace", "path": "/spec/cohortName", "value": "gpus"}]
    (line,) = change_lines(plan(changes=[Change("ClusterQueue", "lab", "update", patch)]))
    assert line == ChangeLine("update", "ClusterQueue/lab", "cohortName → gpus")


def test_many_of_a_kind_are_counted():
    changes = [Change("ResourceGroup", f"job{n:04}", "create", []) for n in range(2500)]
    assert change_lines(plan(changes=[*changes, Change("Topology", "hall", "delete", [])])) == [
        ChangeLine("create", "2,500 ResourceGroup documents", "job[0000-2499]"),
        ChangeLine("delete", "Topology/hall", ""),
    ]
