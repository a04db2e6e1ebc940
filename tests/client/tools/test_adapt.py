"""Adapting the shared model to one farm's photos."""

import json

import numpy as np
from PIL import Image

from farmfed.common.data.images.catalogue import list_photos, read_photos
from farmfed.common.model.file import load_model
from farmfed.common.model.onnx.inference import load_onnx_model
from farmfed.field.evaluate import evaluate
from farmfed.field.predict import predict
from farmfed.simulation.data.leaves import draw_folder


def test_adapting_helps_keeps_the_better_model_and_forgets_nothing(machine, leaves, simulated):
    farm = machine()
    for seed, (folder, count) in enumerate({"own": 20, "later": 50}.items(), 20):
        draw_folder(farm.folder / folder, dict.fromkeys(("healthy", "mildew", "rust"), count), seed)
        for path in farm.folder.glob(f"{folder}/*/*"):
            Image.fromarray(np.asarray(Image.open(path))[..., ::-1]).save(path)
    result = json.loads(farm.start("farmfed", "adapt", simulated, "own", "--json").succeeds().says("unlike").output)
    assert result["adapted"]
    assert result["after"]["accuracy"] > result["before"]["accuracy"]

    shared = load_onnx_model(simulated)
    adapted = load_onnx_model(farm.folder / "adapted-model")
    later = read_photos(list_photos(farm.folder / "later"), None)
    before = evaluate(shared, later)
    after = evaluate(adapted, later)
    assert after.accuracy > before.accuracy
    assert after.sure_share > before.sure_share
    files = list(leaves.glob("test/*/*"))
    blighted = [[one.label == "blight" for one in predict(model, files)] for model in (shared, adapted)]
    assert blighted[0] == blighted[1] != [False] * len(files)

    farm.start("farmfed", "adapt", simulated, "--data", leaves / "train", "--out", "same").says("as it was").succeeds()
    assert load_model(farm.folder / "same").to_bytes() == load_model(simulated).to_bytes()
