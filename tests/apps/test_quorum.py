import math

import pytest
import torch
from dp_accounting import get_epsilon_gaussian

from fedmeta import InputError
from fedmeta.runs.preparation import prepare
from tests.support import budget, tiny

GLOBAL = {"privacy.protect": ["global"], "client.max_participations": 3}


@pytest.mark.parametrize(("valid", "share"), [(2, 0), (3, 3 / 4)])
def test_a_round_below_its_quorum_is_spent_and_changes_nothing(open_server, valid, share):
    server = open_server({"server.rounds": 1, "server.quorum": 3})
    factors = iter([1] * valid + [math.nan] * 4)
    server.run_with_updates(lambda client: server.direction() * next(factors))
    torch.testing.assert_close(server.moves[0], server.direction() * share)
    assert len(list(server.ledger.charged_clients())) == 4


def test_under_global_privacy_the_quorum_does_not_show_whether_an_update_was_valid(open_server):
    settings = GLOBAL | {"server.rounds": 1, "server.cohort": 24, "server.quorum": 10}
    zeros, invalid, absent = (open_server(settings) for _ in range(3))
    zeros.run_with_updates(lambda client: zeros.direction() * 0)
    invalid.run_with_updates(lambda client: invalid.direction() * math.nan)
    absent.run(lambda client, request: [])
    assert zeros.moves[0].any()
    assert torch.equal(invalid.moves[0], zeros.moves[0])
    assert not absent.moves[0].any()


@pytest.mark.parametrize(("quorum", "deployed"), [(2, False), (None, True)])
def test_a_quorum_or_a_deployment_earns_no_credit_for_sampling(quorum, deployed):
    settings = GLOBAL | budget("global", 4.0)
    secret = prepare(tiny(settings)).budgets.cohorts
    visible = prepare(tiny(settings | {"server.quorum": quorum}), deployed=deployed)
    mechanism, guarantee = visible.budgets.cohorts, visible.guarantees.global_
    assert [event.sample_rate for event in guarantee.events] == [1]
    assert guarantee.epsilon == pytest.approx(get_epsilon_gaussian(mechanism.noise_multiplier / math.sqrt(3), 1e-5))
    assert 3.99 < guarantee.epsilon <= 4
    assert (mechanism.rate, mechanism.divisor) == (secret.rate, secret.divisor)


@pytest.mark.parametrize(("cohort", "complaint"), [(4, "at most server.cohort"), (50, "clients train")])
def test_a_quorum_that_no_round_can_reach_is_refused(cohort, complaint):
    with pytest.raises(InputError, match=complaint):
        prepare(tiny({"server.cohort": cohort, "server.quorum": 40}))


def test_absent_clients_are_logged_once_a_round(open_server, caplog):
    open_server().run(lambda client, request: [])
    assert [message.endswith("nor did those of 3 more") for message in caplog.messages] == [True] * 3
