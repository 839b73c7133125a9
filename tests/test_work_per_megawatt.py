"""The accounting of the benchmark of work per megawatt, and a short run of it."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.megawatt import traces, workload
from benchmarks.megawatt.accounting import job_speed, more_gpus, tally
from benchmarks.megawatt.clairvoyant import clairvoyant_caps
from benchmarks.megawatt.cluster import FINE_TUNING, INFERENCE, PRETRAINING, TRAINING_NODES, Job
from benchmarks.megawatt.comparison import CLAIRVOYANT, CONTROLLERS, BudgetExceeded, even_caps, lowest_budget, measure
from benchmarks.megawatt.draw import Demand
from benchmarks.megawatt.job_queue import schedule
from benchmarks.megawatt.replay import land, planned_caps
from benchmarks.megawatt.site_config import Settings
from tests.support.needs import shared_data


@pytest.fixture
def data():
    for folder in traces.FOLDERS:
        shared_data(folder)


def one_node(*jobs, seconds=60, warm_up=0):
    """Each job is its band, what its GPUs want, and when it starts."""
    demands, first = {}, 0
    for band, wanted, start in jobs:
        job = Job(f"job{first}", band, tuple(range(first, first + len(wanted))), start, seconds)
        work = (np.arange(seconds) >= start) * float(len(wanted))
        demands[job], first = Demand(np.tile(np.array(wanted, float), (seconds, 1)), work), first + len(wanted)
    return workload.Window(1, range(seconds), warm_up, demands)


@pytest.mark.parametrize(
    ("band", "wanted", "caps", "speed"),
    [
        pytest.param(PRETRAINING, [700, 700], [500, 500], 0.92, id="the published point"),
        pytest.param(PRETRAINING, [700, 700], [700, 400], 0.82, id="training waits for its slowest GPU"),
        pytest.param(PRETRAINING, [500, 400], [500, 450], 1, id="a cap above the draw"),
        pytest.param(PRETRAINING, [500, 500], [400, 400], 0.82 / 0.92, id="a job that wants less"),
        pytest.param(INFERENCE, [700, 700], [700, 350], 0.89, id="inference takes the mean"),
    ],
)
def test_turns_caps_into_speed(band, wanted, caps, speed):
    assert job_speed(band, np.array([wanted]), np.array([caps])) == pytest.approx([speed])


def test_counts_work_and_writes_after_the_warm_up():
    window = one_node((INFERENCE, [700] * 2, 0), (PRETRAINING, [700] * 4, 60), seconds=90, warm_up=30)
    caps = np.full((90, 8), 700)
    caps[10:, :2], caps[45:, 2] = 350, 400
    counted = tally(window, caps)
    assert counted.work == pytest.approx((120 * 0.78 + 120 * 0.82) / 240)
    assert counted.slowdown(INFERENCE) == pytest.approx(0.22)
    assert counted.writes_a_gpu_minute == 1 / 8


def test_overhead_lessens_the_gpus_gained():
    assert more_gpus(350, 0) == 1
    assert more_gpus(350, 4600) == pytest.approx(10_200 / 7400 - 1)


@pytest.mark.parametrize("needed", [335, 420, 425, 555, 700])
def test_finds_the_lowest_budget_that_is_enough(needed):
    assert lowest_budget(lambda budget: SimpleNamespace(work=0.96 if budget >= needed else 0.94)) == needed


def test_a_raise_lands_only_after_the_lowerings_and_settle():
    caps = np.full((9, 2), 500)
    land(caps, np.array([300, 700]), 1, 0)
    assert caps.T.tolist() == [[500] * 3 + [300] * 6, [500] * 7 + [700] * 2]


def test_a_job_that_starts_has_idle_caps_until_its_raise_lands():
    window = one_node((FINE_TUNING, [700] * 4, 0), (PRETRAINING, [700] * 4, 10))
    caps = planned_caps(window, 560, Settings())
    assert caps[[11, 12, 15, 16]][:, [0, 4]].tolist() == [[700, 200], [420, 200], [420, 200], [420, 700]]


def test_one_watt_too_many_for_one_second_is_refused():
    def greedy(window, budget):
        caps = even_caps(window, budget)
        caps[7, 0] += 1
        return caps

    with pytest.raises(BudgetExceeded, match="8,521 W of 8,520 W in second 7"):
        measure(greedy, [one_node((PRETRAINING, [700], 0))], 490)


@pytest.mark.parametrize("budget", [210, 260, 330, 380])
def test_no_caps_do_more_work_than_the_clairvoyants(budget):
    window = one_node((INFERENCE, [600], 0), (PRETRAINING, [700, 450], 0), (FINE_TUNING, [550], 0), seconds=1)
    every = np.array(list(product(range(200, 701, 25), repeat=4)))
    fitting = every[every.sum(axis=1) + 4 * 200 <= 8 * budget]
    work = sum(
        demand.work * job_speed(job.band, demand.watts, fitting[:, job.gpus]) for job, demand in window.jobs.items()
    )
    assert work.max() / 4 - 1e-9 <= measure(clairvoyant_caps, [window], budget).work <= work.max() / 4 + 0.02


def test_a_job_waits_for_gpus_and_none_overtakes_it():
    submitted = [traces.Submission(1, 0, 4, 100), traces.Submission(2, 5, 16, 50), traces.Submission(3, 6, 1, 10)]
    assert [(job.start, job.band) for job in schedule(submitted, 2)] == [
        (0, FINE_TUNING),
        (100, PRETRAINING),
        (150, FINE_TUNING),
    ]


def test_most_gpus_are_busy(data):
    jobs = schedule(traces.submissions(), TRAINING_NODES)
    assert workload.busy_share(jobs, TRAINING_NODES, range(workload.WEEK)) >= 0.8
    windows = [range(start, start + workload.MEASURED) for start in workload.MIXED_STARTS]
    assert np.mean([workload.busy_share(jobs, TRAINING_NODES, seconds) for seconds in windows]) >= 0.8


def test_a_short_run_exceeds_no_budget_and_nobody_beats_the_clairvoyant(data):
    windows = workload.mixed_cluster(workload.MIXED_STARTS[:1], measured=60)
    work = {name: measure(controller, windows, 490).work for name, controller in CONTROLLERS.items()}
    assert max(work, key=work.get) == CLAIRVOYANT
    assert min(work.values()) > 0.8
