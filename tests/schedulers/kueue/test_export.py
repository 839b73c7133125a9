"""`reconciler export kueue`, as typed."""

from ruamel.yaml import YAML

from reconciler.model.kueue import objects_for
from tests.support.command import run, run_json, write_config
from tests.support.planning.labs import GPU, LATER, labs, specs


def tenants(*names):
    return {f"Allocation/{name}": {"group": name, "resources": {GPU: {"gh200": 0}}} for name in names}


def test_yaml_as_kubectl_reads_it_and_json_hold_the_objects_of_that_time(tmp_path):
    awkward = tenants("no", "y", "010", "1e3", "null", "true", "2030-01-01")
    arguments = ("export", "kueue", write_config(tmp_path, specs(awkward)), "--at", LATER.isoformat())
    expected = objects_for(labs(awkward), LATER)
    reader = YAML(typ="safe", pure=True)
    documents = run(*arguments, "-o", "yaml").stdout.split("---\n")
    assert [reader.load(f"%YAML 1.1\n---\n{document}") for document in documents] == expected
    assert run_json(*arguments) == (0, {"apiVersion": "v1", "kind": "List", "items": expected})


def test_a_name_that_kubernetes_would_refuse_prints_no_objects(tmp_path):
    done = run("export", "kueue", write_config(tmp_path, specs(tenants("Bio_Lab") | {"Site/campus": None})))
    assert (done.returncode, done.stdout) == (1, "")
    assert "Bio_Lab" in done.stderr
