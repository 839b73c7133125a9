"""Every GPU's draw, against a real Prometheus."""

import pytest

from reconciler.model.observed import TelemetryReading
from tests.support.services.prometheus import aged, dcgm, series


def amd(gpu_id, watts, serial, mode="spx", host="a1"):
    labels = {"hostname": host, "gpu_id": gpu_id, "serial_number": serial, "gpu_compute_partition_type": mode}
    return {series("power", **labels): watts}


def draws(reading):
    return sorted(sample[:4] for sample in reading.samples)


FOUND = {
    "DCGM": (
        {series("power", Hostname="n1", gpu=gpu, UUID=f"GPU-{gpu}"): 400 + gpu for gpu in (0, 1)},
        {},
        [("n1", 0, "GPU-0", 400), ("n1", 1, "GPU-1", 401)],
    ),
    "a newer DCGM": ({series("power", hostname="n1", gpu=3, UUID="GPU-3"): 412.5}, {}, [("n1", 3, "GPU-3", 412.5)]),
    "DCGM with no host": ({series("power", gpu=3, UUID="GPU-3"): 400}, {}, [("", 3, "GPU-3", 400)]),
    "MIG instances": (
        {series("power", Hostname="n1", gpu=0, UUID="GPU-0", GPU_I_ID=watts): watts for watts in (300, 302, 301)},
        {},
        [("n1", 0, "GPU-0", 302)],
    ),
    "one GPU under two exporters' names": (
        {
            series("power", Hostname="n1", gpu=0, UUID="GPU-0"): 300,
            series("power", hostname="n1", gpu=0, UUID="GPU-0"): 310,
        },
        {},
        [("n1", 0, "GPU-0", 310)],
    ),
    "AMD": (amd(0, 600, "A") | amd(2, 620, "C"), {}, [("a1", 0, "", 600), ("a1", 2, "", 620)]),
    "AMD in upper case": ({series("power", HOSTNAME="a1", GPU_ID=5): 600}, {}, [("a1", 5, "", 600)]),
    "AMD's partitions, each with an id": (
        amd(0, 600, "Z", "dpx")
        | amd(1, 0, "Z", "dpx")
        | amd(2, 610, "Y")
        | amd(3, 620, "X", "DPX")
        | amd(4, 0, "X", "DPX"),
        {},
        [("a1", 0, "", 600), ("a1", 1, "", 610), ("a1", 2, "", 620)],
    ),
    "AMD's partitions under one id": (
        {series("power", hostname="a1", gpu_id=1, gpu_partition_id=part): 0 if part else 600 for part in range(4)},
        {},
        [("a1", 1, "", 600)],
    ),
    "labels named in the settings": (
        {series("power", Hostname="exporter-x7k", node="n1:9400", by=2, id="GPU-2"): 250_000},
        {"hostLabel": "node", "gpuLabel": "by", "uuidLabel": "id", "scale": 0.001},
        [("n1", 2, "GPU-2", 250)],
    ),
}


@pytest.mark.parametrize(("published", "fields", "expected"), FOUND.values(), ids=FOUND)
def test_one_sample_for_each_gpu(server, driver, published, fields, expected):
    server.publish(published)
    reading = driver.draws(server.source("power", **fields))
    assert (draws(reading), reading.problem) == (expected, None)


def test_bad_samples_are_left_out_and_counted(server, driver):
    values = [500, aged(510, 20), aged(520, 100), "NaN", "+Inf", -1, 0]
    server.publish({series("bad", hostname="n1", gpu=gpu): value for gpu, value in enumerate(values)} | {"bad": 400})
    reading = driver.draws(server.source("bad", maxAge="90s"))
    fresh, older = sorted(reading.samples)
    assert (fresh.watts, older.watts) == (500, 510)
    assert 0 <= fresh.age < older.age and older.age > 19.9
    assert reading.problem.split("; ") == [
        "left out 2 GPUs whose sample is NaN or infinite",
        "left out 1 GPU whose sample is negative, which stands for unavailable",
        "left out 1 GPU whose sample is older than maxAge (1m30s)",
        "left out 1 GPU whose sample is zero",
        "some series have no UUID, nor a host and an index (see `hostLabel` and `gpuLabel`)",
    ]


@pytest.mark.parametrize(
    "partitions",
    [amd(2, 610, "B", "dpx") | amd(3, 0, "B", "dpx"), amd(0, 610, "", "dpx") | amd(1, 0, "", "dpx")],
    ids=["a GPU is missing", "no serial numbers"],
)
def test_a_partitioned_node_is_left_out_rather_than_misnumbered(server, driver, partitions):
    server.publish(partitions | amd(0, 600, "C", host="a2"))
    reading = driver.draws(server.source("power"))
    assert draws(reading) == [("a2", 0, "", 600)]
    assert "partitioned node" in reading.problem


def test_the_gpus_of_a_failed_scrape_are_left_out(server, driver):
    server.publish(amd(0, 600, "A"))
    server.publish(amd(0, 610, "B", host="a2"), exporter=1)
    assert len(driver.draws(server.source("power")).samples) == 2
    server.fail_scrapes(exporter=1)
    assert draws(driver.draws(server.source("power"))) == [("a1", 0, "", 600)]
    server.publish({}, exporter=1)


def test_both_vendors_in_one_query(server, driver):
    server.publish({dcgm("n1", 0): 400, series("gpu_power_usage", hostname="a1", gpu_id=0): 600})
    reading = driver.draws(server.source('{__name__=~"DCGM_FI_DEV_POWER_USAGE|gpu_power_usage"}'))
    assert draws(reading) == [("a1", 0, "", 600), ("n1", 0, "GPU-n1-0", 400)]


def test_no_series_is_a_problem(server, driver):
    assert driver.draws(server.source("absent")) == TelemetryReading([], "no series matches `query`")
