"""Farms played in process, so that what they send and the moment at which they fail can be chosen exactly."""

import json
from dataclasses import replace

from flwr.common import ndarrays_to_parameters, parameters_to_ndarrays

from farmfed.common.protocol.compression import pack, unpack
from farmfed.common.protocol.request import from_flower_arrays, to_flower_arrays
from farmfed.common.secagg.crypto import Cryptography
from farmfed.server.transport.client_manager import FarmLostError
from farmfed.simulation.transport import VirtualClientManager


class SecAggClientManager(VirtualClientManager):
    crypto = Cryptography()


def tamper_with(farm, tamper):
    """`tamper` takes each request, with its `kind` and any `masking`, and the honest reply."""
    honest = farm.fit

    def fit(ins, *rest):
        reply = honest(ins, *rest)
        request = json.loads(ins.config["request"])
        request["kind"] = ins.config["kind"]
        request["masking"] = json.loads(ins.config.get("masking", "null"))
        return reply if {"missing", "changed"} & reply.metrics.keys() else tamper(request, reply)

    farm.fit = fit


def with_payload(reply, payload):
    return replace(reply, parameters=ndarrays_to_parameters(to_flower_arrays(payload)))


def arrays_changed(change):
    def corrupt(reply):
        arrays = unpack(from_flower_arrays(parameters_to_ndarrays(reply.parameters)), 2**30)
        return with_payload(reply, pack(change(arrays)))

    return corrupt


def vanishing_after(products):
    left = [products]

    def tamper(request, reply):
        left[0] -= request["kind"] == "product"
        if left[0] < 0:
            raise FarmLostError("it is out of reach")
        return reply

    return tamper


def stopping_at(kind, count):
    """Interrupt the server, as Ctrl-C does, at the farm's reply number `count` of this kind."""
    seen = []

    def tamper(request, reply):
        seen.append(request["kind"])
        if seen.count(kind) == count:
            raise KeyboardInterrupt
        return reply

    return tamper
