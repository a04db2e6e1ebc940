"""Opening an ONNX graph, and the names of an exported model's input and outputs."""

from typing import NamedTuple

import numpy as np
import onnxruntime

from ..card import ModelCard


class Outputs(NamedTuple):
    """What an exported model gives for one photo. The fields are named as the graph's outputs are."""

    probabilities: np.ndarray
    sure: np.bool_
    novelty: np.float32
    heat: np.ndarray


def input_name(card: ModelCard) -> str:
    """Return the name of an exported model's input.

    The graph cannot enhance a photo, so the name differs where that is needed, and a program that forgets it fails.
    """
    return "enhanced_pixels" if card.preprocessing.enhance else "pixels"


def session_of(graph: bytes, cores: int = 1) -> onnxruntime.InferenceSession:
    """Open a graph on the CPU. For many photos, one on each core is faster than all `cores` on each."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
