import numpy as np

from farmfed.common.model.file import load_model
from farmfed.common.model.patches import PatchStore, make_patch


def test_a_farm_rebuilds_the_model_from_the_patches_that_it_lacks(simulated, tmp_path):
    model = load_model(simulated)
    server = PatchStore(tmp_path / "server")
    farm = PatchStore(tmp_path / "farm")
    root = server.add(make_patch(None, None, replace=model.weights))
    tip = server.add(make_patch(root, model.card, replace={}, add={"readout.bias": np.ones(4, np.float32)}))
    fetched = []
    while missing := farm.first_missing(tip):
        fetched.append(farm.add(server.patch(missing)))
    assert fetched == [tip, root]
    np.testing.assert_equal(farm.model(tip).weights["readout.bias"], model.weights["readout.bias"] + 1)
    farm.forget_older_than(-1)
    assert (PatchStore(tmp_path / "farm").first_missing(tip), farm.first_missing(root)) == (tip, None)
