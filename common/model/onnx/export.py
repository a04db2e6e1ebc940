"""The fast form: a whole model as one ONNX graph, from pixels of any size to a diagnosis."""

import io
import json
import warnings

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn
from torch.nn import functional

from .. import readout
from ..card import FLIPS
from ..model import CLASSIFIERS, Model
from ..network.frozen import tracing
from ..network.hybrid import Pool, network_of
from ..network.pooling import paired, spatial_mean, texture
from ..network.speed import with_quick_means
from .inference import OUTPUTS, input_name

OPSET = 18


class _Kept:
    """Pools maps, and keeps them for the heat map."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.maps: list[Tensor] = []

    def __call__(self, one: Tensor) -> Tensor:
        self.maps.append(one)
        return self.pool(one)

    def by_place(self, one: Tensor, slopes: Tensor) -> tuple[Tensor, int]:
        """What each place adds to a score through the last of these slopes, and how many of them that took."""
        if self.pool is spatial_mean:
            count = int(one.shape[1])
            return slopes[:, -count:] @ one.flatten(2), count
        first, second = paired(one)
        side = int(first.shape[1])
        return (first * (slopes[:, -(side**2) :].reshape(side, side) @ second)).sum(1), side**2


class _Diagnosing(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.network = with_quick_means(network_of(model))
        self.card = model.card
        self.names = [name for name in model.weights if name.startswith(CLASSIFIERS)]
        for name in self.names:
            self.register_buffer(name.replace(".", "_"), torch.tensor(model.weights[name]))

    def forward(self, pixels: Tensor) -> list[Tensor]:
        network, calibration = self.network, self.card.calibration
        weights = {name: self.get_buffer(name.replace(".", "_")) for name in self.names}
        flips = [[axis + 1 for axis in axes] for axes in FLIPS[: self.card.preprocessing.views]]
        views = torch.cat([pixels.flip(axes) if axes else pixels for axes in flips])

        means, textures = _Kept(spatial_mean), _Kept(texture)
        trunk_map, lower = network.tapped(network.trunk, views)
        last_map, upper = network.tapped(network.upper_map, trunk_map, means, textures)
        last = _Kept(spatial_mean)
        features = torch.cat([lower, upper, last(last_map.permute(0, 3, 1, 2)).flatten(1)], 1).mean(0, keepdim=True)
        answer = readout.diagnosis(weights, features, calibration.temperature, calibration.sure_above, torch)
        heat = _heat([means, textures, last], _slopes(weights, features, answer[0].argmax(1)))
        upright = [heat[view : view + 1].flip(axes) if axes else heat[:1] for view, axes in enumerate(flips)]
        return [*answer, torch.cat(upright).mean(0, keepdim=True)]


def _slopes(weights: readout.Weights, features: Tensor, winner: Tensor) -> Tensor:
    """How the shared score of the winning class changes with each feature."""
    if "readout.weight" not in weights:
        return weights["head.weight"][winner]
    z = readout.standardised(weights, features)
    plain, *of_magnitudes = weights["readout.weight"][winner].split(int(z.shape[1]), 1)
    return (plain + sum(weight * z.sign() for weight in of_magnitudes)) / weights["readout.scale"]


def _heat(pools: list[_Kept], slopes: Tensor) -> Tensor:
    """Each feature is a mean over places, so a score is the mean of what each place adds to it."""
    maps = [(pool, one) for pool in pools for one in pool.maps]
    end, heat, size = int(slopes.shape[1]), [], [int(side) for side in maps[0][1].shape[2:]]
    for pool, one in reversed(maps):
        if end > 0:
            added, count = pool.by_place(one, slopes[:, :end])
            heat.append(functional.interpolate(added.reshape(-1, 1, *map(int, one.shape[2:])), size, mode="bilinear"))
            end -= count
    total = torch.cat(heat, 1).sum(1)
    return total - total.mean((1, 2), keepdim=True)


def export_onnx(model: Model, source: str = "export") -> onnx.ModelProto:
    """`source` is the version of the model file that this may stand in for."""
    size, traced = model.card.preprocessing.image_size, io.BytesIO()
    with tracing, warnings.catch_warnings(action="ignore"), torch.no_grad():
        example = (torch.zeros(1, size, size, 3),)
        names = {"input_names": ["resized"], "output_names": list(OUTPUTS)}
        torch.onnx.export(_Diagnosing(model).eval(), example, traced, dynamo=False, opset_version=OPSET, **names)  # pyright: ignore[reportArgumentType]
    graph = onnx.load_from_string(traced.getvalue())
    _take_any_size(graph.graph, input_name(model.card), size)
    about = model.card.described() | {"source": json.dumps(source)}
    helper.set_model_props(graph, about)
    return graph


def _take_any_size(graph: onnx.GraphProto, name: str, size: int) -> None:
    """The exporter cannot write an antialiased resize. This one agrees with Pillow's bicubic."""
    constants = {"square": np.array([1, 3, size, size]), "black": np.float32(0), "white": np.float32(255)}
    graph.initializer.extend(numpy_helper.from_array(np.asarray(value), key) for key, value in constants.items())
    resizing = [
        helper.make_node("Transpose", [name], ["planes"], perm=[0, 3, 1, 2]),
        helper.make_node("Cast", ["planes"], ["floats"], to=onnx.TensorProto.FLOAT),
        helper.make_node(
            "Resize",
            ["floats", "", "", "square"],
            ["squeezed"],
            mode="cubic",
            cubic_coeff_a=-0.5,
            antialias=1,
            exclude_outside=1,
        ),
        helper.make_node("Clip", ["squeezed", "black", "white"], ["clipped"]),
        helper.make_node("Round", ["clipped"], ["rounded"]),
        helper.make_node("Transpose", ["rounded"], ["resized"], perm=[0, 2, 3, 1]),
    ]
    for node in reversed(resizing):
        graph.node.insert(0, node)
    graph.input[0].CopyFrom(helper.make_tensor_value_info(name, onnx.TensorProto.UINT8, [1, "height", "width", 3]))
