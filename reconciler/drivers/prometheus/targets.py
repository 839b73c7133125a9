"""Find the scrape targets behind a meter that are down, since their series vanish and leave a sum that looks whole."""

import json
import re
from typing import NamedTuple

from reconciler.drivers.prometheus.client import PrometheusClient
from reconciler.drivers.prometheus.settings import PrometheusQuery

_RECENTLY = "5m"
_REGEX_SYNTAX = re.compile(r"[\\.+*?()|\[\]{}^$]")


class Target(NamedTuple):
    job: str
    instance: str


async def failing_targets(client: PrometheusClient, source: PrometheusQuery, suspects: set[Target]) -> set[Target]:
    """Those whose last scrape failed, among `suspects` and the targets that gave any of the series recently."""
    recent = f"count by (job, instance) (count_over_time({source.query}[{_RECENTLY}]))"
    if not (targets := suspects | await _targets_in(client, source, recent)):
        return set()
    # Asked for by name, because a join with `up` would load every target of the server for every meter.
    instances = "|".join(_REGEX_SYNTAX.sub(r"\\\g<0>", target.instance) for target in targets)
    down = f"up{{instance=~{json.dumps(instances, ensure_ascii=False)}}} == 0"
    return targets & await _targets_in(client, source, down)


async def _targets_in(client: PrometheusClient, source: PrometheusQuery, promql: str) -> set[Target]:
    found = await client.query(source, promql)
    return {Target(labels.get("job", ""), labels["instance"]) async for labels, _ in found if "instance" in labels}
