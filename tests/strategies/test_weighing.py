"""How the strategies weigh and average the farms."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from fit_results import result
from flwr.common import parameters_to_ndarrays
from hypothesis import given
from hypothesis import strategies as st
from processes import free_address

from farmfed.strategies import STRATEGIES, AdaClassStrategy, FedAvgStrategy
from farmfed.strategies.fedavg import capped

WORKED = {
    "1": (600, {"a": 0.95, "b": 0.60, "c": 0.90}),
    "2": (300, {"a": 0.90, "b": 0.80, "c": 0.85, "d": 0.70}),
    "3": (100, {"b": 0.95, "c": 0.80, "d": 0.90}),
}

WORKED_WEIGHTS = {"1": 0.517901, "2": 0.298732, "3": 0.183366}

federations = st.dictionaries(
    st.text("abcdef", min_size=1, max_size=3),
    st.tuples(st.integers(1, 10**6), st.dictionaries(st.sampled_from("uvwxyz"), st.floats(0, 1), min_size=1)),
    min_size=1,
    max_size=30,
)


def results(farms):
    return {farm: result(*report) for farm, report in farms.items()}


def aggregate(strategy, *replies, server_round=1):
    pairs = [(SimpleNamespace(cid=str(place)), reply) for place, reply in enumerate(replies)]
    return parameters_to_ndarrays(strategy.aggregate_fit(server_round, pairs, [])[0])


STOCK_SERVER = """
import sys, flwr, numpy as np
from farmfed.strategies import AdaClassStrategy
strategy = AdaClassStrategy(
    min_fit_clients=3, min_available_clients=3, fraction_evaluate=0,
    initial_parameters=flwr.common.ndarrays_to_parameters([np.zeros(3)]),
    evaluate_fn=lambda server_round, arrays, config: print(arrays[0].tolist()),
)
flwr.server.start_server(server_address=sys.argv[1], config=flwr.server.ServerConfig(4), strategy=strategy)
"""

STOCK_CLIENT = """
import sys, flwr, numpy as np
class Stranger(flwr.client.NumPyClient):
    def fit(self, parameters, config):
        return [np.eye(3)[int(sys.argv[2]) - 1]], int(sys.argv[3]), {"per_class_f1": sys.argv[4]}
flwr.client.start_client(server_address=sys.argv[1], client=Stranger().to_client(), insecure=True)
"""


def test_adaclass_worked_example():
    weighing = AdaClassStrategy().weigh(4, results(WORKED))
    assert weighing.hard_classes == {"d"}
    assert weighing.weights == pytest.approx(WORKED_WEIGHTS, abs=1e-6)


def test_fedavg_worked_example():
    replies = result(1000, arrays=[np.array([0.5, 0.6, 0.7])]), result(600, arrays=[np.array([0.4, 0.5, 0.6])])
    assert aggregate(FedAvgStrategy(), *replies)[0] == pytest.approx([0.4625, 0.5625, 0.6625])


@pytest.mark.parametrize("server_round", [1, 2, 3])
def test_the_first_rounds_use_data_weights(server_round):
    assert AdaClassStrategy().weigh(server_round, results(WORKED)).weights == {"1": 0.6, "2": 0.3, "3": 0.1}


def test_smoothing_starts_in_the_second_adaptive_round_and_follows_the_farm():
    strategy = AdaClassStrategy()
    for server_round in (1, 2, 3, 4):
        strategy.weigh(server_round, results(WORKED))
    level = {farm: (100, {"a": 0.5}) for farm in reversed(WORKED)}
    expected = {farm: (weight + 1 / 3) / 2 for farm, weight in WORKED_WEIGHTS.items()}
    assert strategy.weigh(5, results(level)).weights == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("small_farms", "floor"), [(1, 0.05), (19, 0.025)])
def test_small_farms_are_raised_to_the_floor(small_farms, floor):
    farms = {"big": (10**9, {"a": 1})} | {str(number): (1, {"a": 0}) for number in range(small_farms)}
    weights = AdaClassStrategy(data_share=1).weigh(4, results(farms)).weights
    assert weights["0"] == pytest.approx(floor / (1 + small_farms * floor))


def test_ties_are_all_hard():
    farms = {"1": (1, {"a": 0.2, "b": 0.2, "c": 0.2, "d": 0.9})}
    assert AdaClassStrategy().weigh(4, results(farms)).hard_classes == {"a", "b", "c"}


@pytest.mark.parametrize("name", STRATEGIES)
@given(farms=federations, server_round=st.integers(1, 6))
def test_weights_are_positive_add_up_and_ignore_order(name, farms, server_round):
    weights = STRATEGIES[name]().weigh(server_round, results(farms)).weights
    assert min(weights.values()) > 0
    assert sum(weights.values()) == pytest.approx(1)
    assert STRATEGIES[name]().weigh(server_round, results(dict(reversed(farms.items())))).weights == weights


@pytest.mark.parametrize(
    "bad",
    [
        result(5, {"a": 1}, [np.array([np.nan, 0])]),
        result(5, {"a": 1}, [np.array([9.0])]),
        result(0, {"a": 1}, [np.array([9.0, 9])]),
        result(5, {"a": 7}, [np.array([9.0, 9])]),
        result(5, [1], [np.array([9.0, 9])]),
    ],
)
def test_a_bad_update_is_left_out(bad):
    good = result(5, {"a": 1}, [np.array([1.0, 2])])
    assert aggregate(AdaClassStrategy(), bad, good, good, server_round=4)[0] == pytest.approx([1, 2])


def test_integers_average_to_the_nearest():
    (counter,) = aggregate(FedAvgStrategy(), result(1, arrays=[np.array(3)]), result(3, arrays=[np.array(4)]))
    assert (counter, counter.dtype) == (4, np.int64)


def test_clients_without_f1_get_data_weights():
    assert AdaClassStrategy().weigh(4, {"a": result(3), "b": result(1)}).weights == {"a": 0.75, "b": 0.25}


def test_adaclass_on_a_stock_flower_server(machine):
    account = machine()
    address = free_address()
    quiet = {"FLWR_TELEMETRY_ENABLED": "0"}
    server = account.start(sys.executable, "-c", STOCK_SERVER, address, env=quiet).says("gRPC server running")
    for farm, (examples, f1) in WORKED.items():
        account.start(sys.executable, "-c", STOCK_CLIENT, address, farm, examples, json.dumps(f1), env=quiet)
    last_model = json.loads(server.succeeds().output.splitlines()[-1])
    assert last_model == pytest.approx(list(WORKED_WEIGHTS.values()), abs=1e-6)


def test_a_capped_farms_excess_goes_to_the_others_in_proportion():
    assert capped({"a": 0.96, "b": 0.03, "c": 0.01}, 0.8) == pytest.approx({"a": 0.8, "b": 0.15, "c": 0.05})
