"""NVIDIA FLARE's FedAvg in its simulator, with no training. The same file is its clients' script."""

import json
import sys
from math import prod
from pathlib import Path

import numpy as np
import nvflare.client as flare
from nvflare.app_common.np.recipes.fedavg import NumpyFedAvgRecipe
from nvflare.recipe import SimEnv

if "client" in sys.argv:
    flare.init()
    while flare.is_running():
        model = flare.receive()
        flare.send(flare.FLModel(params=model.params, meta={"NUM_STEPS_CURRENT_ROUND": 1}))
else:
    job = json.loads(Path("job.json").read_text())
    np.save("start.npy", np.random.default_rng(0).standard_normal(sum(map(prod, job["shapes"])), np.float32))
    recipe = NumpyFedAvgRecipe(
        initial_ckpt=str(Path("start.npy").resolve()),
        min_clients=job["farms"],
        num_rounds=job["rounds"] + 1,
        train_script=__file__,
        train_args="client",
    )
    recipe.execute(SimEnv(num_clients=job["farms"], workspace_root=str(Path("flare").resolve())))
