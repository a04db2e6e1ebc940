"""A farm's reply to a round, as a strategy receives it."""

import json

from flwr.common import Code, FitRes, Status, ndarrays_to_parameters


def result(examples, f1=None, arrays=()):
    metrics = {} if f1 is None else {"per_class_f1": json.dumps(f1)}
    return FitRes(Status(Code.OK, ""), ndarrays_to_parameters(list(arrays)), examples, metrics)
