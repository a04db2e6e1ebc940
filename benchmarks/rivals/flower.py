"""Stock Flower's FedAvg with no training and no evaluation: `server ADDRESS`, `client ADDRESS` or `ray`."""

import json
import sys
from pathlib import Path

import flwr
import numpy as np
from flwr.common import NDArrays, ndarrays_to_parameters

JOB = json.loads(Path("job.json").read_text())


class Idle(flwr.client.NumPyClient):
    def fit(self, parameters: NDArrays, config: dict) -> tuple[NDArrays, int, dict]:
        return parameters, 1, {}


def announce(server_round: int, *_: object) -> None:
    print(f"Round {server_round} of", file=sys.stderr, flush=True)


def server_parts() -> dict:
    rng = np.random.default_rng(0)
    strategy = flwr.server.strategy.FedAvg(
        fraction_evaluate=0,
        min_fit_clients=JOB["farms"],
        min_available_clients=JOB["farms"],
        evaluate_fn=announce,
        initial_parameters=ndarrays_to_parameters([rng.standard_normal(shape, np.float32) for shape in JOB["shapes"]]),
    )
    return {"strategy": strategy, "config": flwr.server.ServerConfig(JOB["rounds"])}


match sys.argv[1:]:
    case "server", address:
        flwr.server.start_server(server_address=address, **server_parts())
    case "client", address:
        flwr.client.start_client(server_address=address, client=Idle().to_client())
    case ["ray"]:
        flwr.simulation.run_simulation(
            flwr.server.ServerApp(server_fn=lambda _: flwr.server.ServerAppComponents(**server_parts())),
            flwr.client.ClientApp(client_fn=lambda context: Idle().to_client()),
            num_supernodes=JOB["farms"],
            backend_config={"client_resources": {"num_cpus": 1, "num_gpus": 0}},
        )
