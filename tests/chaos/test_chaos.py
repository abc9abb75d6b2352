"""The short form of `scripts/chaos`, and its checker held against doctored records."""

import copy
from dataclasses import replace
from types import SimpleNamespace

import pytest
import uvloop

from tests.chaos import checker, leaks, soak
from tests.chaos.faults import EVERY_FAULT
from tests.chaos.mutants import CUTS, library_without
from tests.chaos.tamperings import TAMPERINGS
from tests.chaos.trial import Trial
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(400)


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    short = Trial(runs=500, faults=len(EVERY_FAULT), seconds=20, patience=90)
    return uvloop.run(short.run(tmp_path_factory.mktemp("chaos")))


def test_the_promise_holds_under_every_kind_of_fault(trial):
    assert trial.violations == []
    assert all(fault.ended for fault in trial.plan)
    assert trial.figures["steps in flight that ran again"] > 0
    assert trial.figures["streams resumed"] > 0


@pytest.mark.parametrize(("complaint", "tamper"), TAMPERINGS)
def test_each_check_can_fail(trial, complaint, tamper):
    sound = next(
        case
        for case in trial.cases
        if (case.agent, case.decision) == ("approval", "approved")
        and checker.UNKNOWN not in str(case.events)
    )
    case, ledger = copy.deepcopy(sound), copy.copy(trial.ledger)
    for record in ("attempts", "used", "hooks"):
        setattr(ledger, record, {case.name: copy.deepcopy(getattr(ledger, record)[case.name])})
    assert not list(checker.check_cases([case], ledger, trial.plan))
    tamper(case, ledger)
    assert complaint in str(list(checker.check_cases([case], ledger, trial.plan)))


def test_faults_that_hit_nothing_are_noticed(trial):
    assert dict(checker.check_faults([replace(fault, hit=0) for fault in trial.plan]))


def test_a_secret_in_redis_is_noticed_before_and_after_a_rewrite(make_fleet):
    cluster = SimpleNamespace(fleet=make_fleet())
    ledger, redis = SimpleNamespace(webhook_secret="whsec_1", hooks={}), cluster.fleet.redis.client
    assert not list(leaks.check_secrets(cluster, ledger, []))
    redis.set("careless", "whsec_" * 50 + "1")  # compressed, it would not be spelt out
    assert ".incr.aof" in dict(leaks.check_secrets(cluster, ledger, []))["leak"]
    redis.bgrewriteaof()
    until(lambda: not redis.info("persistence")["aof_rewrite_in_progress"])
    assert ".base." in str(list(leaks.check_secrets(cluster, ledger, [])))


@pytest.mark.parametrize(
    ("last_sample", "redis_after", "leaks_found"),
    [((101, 12), 3, 0), ((104, 12), 3, 1), ((101, 21), 3, 1), ((101, 12), 9, 1)],
)
def test_the_soak_notices_growth(last_sample, redis_after, leaks_found):
    gauges = soak.Gauges(None)
    gauges._samples["worker"] = [(100, 10)] * 4 + [last_sample]
    gauges._redis, gauges._redis_megabytes = [2, 22], lambda: redis_after
    assert len(list(gauges.judge(print))) == leaks_found


@pytest.mark.parametrize("safeguard", CUTS)
def test_each_safeguard_is_still_where_its_mutant_cuts(safeguard, tmp_path):
    library_without(safeguard, tmp_path)
