"""Exporting a whole model as one ONNX graph, from pixels of any size to a diagnosis."""

import json

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from ...io.checksum import BLANK_CHECKSUM, with_checksum
from ..backbones.backbone import Pooling
from ..card import FLIPS
from ..classifier import CLASSIFIER_PREFIXES, Classifier
from ..model import Model
from ..network.hybrid import network_of
from ..network.pooling import spatial_mean, texture
from ..network.speed import with_quick_means
from ..network.tracing import trace
from .heat import RecordingPool, heat_of
from .session import Outputs, input_name

OPSET = 18


class _WholeModel(nn.Module):
    """Takes one resized photo to the `Outputs`."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.network = with_quick_means(network_of(model))
        self.card = model.card
        self.names = [name for name in model.weights if name.startswith(CLASSIFIER_PREFIXES)]
        for name in self.names:
            self.register_buffer(name.replace(".", "_"), torch.tensor(model.weights[name]))

    def forward(self, pixels: Tensor) -> list[Tensor]:
        flips = [[axis + 1 for axis in axes] for axes in FLIPS[: self.card.preprocessing.views]]
        views = torch.cat([pixels.flip(axes) if axes else pixels for axes in flips])

        means, textures, last = map(RecordingPool, (spatial_mean, texture, spatial_mean))
        trunk_map, trunk_features = self.network.trunk(views)
        last_map, upper_features = self.network.upper(trunk_map, Pooling(means, textures))
        pooled = last(last_map.permute(0, 3, 1, 2)).flatten(1)
        features = torch.cat([trunk_features, *upper_features, pooled], 1).mean(0, keepdim=True)

        classifier = Classifier.read({name: self.get_buffer(name.replace(".", "_")) for name in self.names})
        calibration = self.card.calibration
        answer = classifier.classify(features, calibration.temperature, calibration.sure_above, torch)
        heat = heat_of([means, textures, last], classifier.slopes(features, answer.probabilities.argmax(1), torch))
        upright = [heat[view : view + 1].flip(axes) if axes else heat[:1] for view, axes in enumerate(flips)]
        return [*answer, torch.cat(upright).mean(0, keepdim=True)]


def export_onnx(model: Model, source: str = "export") -> onnx.ModelProto:
    """Export a photo model. `source` is the hash of the model file in whose place the graph may be run."""
    size = model.card.preprocessing.image_size
    traced = trace(_WholeModel(model).eval(), torch.zeros(1, size, size, 3), "resized", list(Outputs._fields), OPSET)
    graph = onnx.load_from_string(traced)
    _take_any_size(graph.graph, input_name(model.card), size)
    helper.set_model_props(graph, model.card.to_metadata() | {"source": json.dumps(source)})
    return graph


def onnx_bytes(graph: onnx.ModelProto) -> bytes:
    """Return the content of an exported model's file, with its checksum."""
    helper.set_model_props(graph, {entry.key: entry.value for entry in graph.metadata_props} | BLANK_CHECKSUM)
    return with_checksum(graph.SerializeToString())


def _take_any_size(graph: onnx.GraphProto, name: str, size: int) -> None:
    """Put a resize before the graph that agrees with Pillow's bicubic. The exporter cannot write an antialiased one."""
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
