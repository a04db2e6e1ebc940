"""A robust plan with two liars among ten farms, which multiply what they send by -1 or by 100.

False counts would give them away at the handshake, so they lie in every other array, or with `--only` in one kind of
reply.
"""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
from flwr.common import FitIns, FitRes, ndarrays_to_parameters
from harness import bench, parser, show, summary

from farmfed.common.config.plan import Plan
from farmfed.common.protocol.compression import pack, unpack
from farmfed.common.protocol.request import to_flower_arrays
from farmfed.server.aggregation.dispatch import payload_of
from farmfed.simulation.simulate import simulate
from farmfed.simulation.transport import VirtualFarm

LIARS = ("farm-03", "farm-07")
TELL_THE_TRUTH = VirtualFarm.fit


def run(crop: Path, out: Path, plan: Plan, factor: float = 1, only: str = "") -> None:
    def fit(farm: VirtualFarm, ins: FitIns, timeout: float | None, group_id: int | None) -> FitRes:
        reply = TELL_THE_TRUTH(farm, ins, timeout, group_id)
        if farm.cid not in LIARS or not payload_of(reply) or only not in ("", ins.config["kind"]):
            return reply
        truth = unpack(payload_of(reply), 2**30)
        lies = {name: x if x.dtype == np.int64 else x * factor for name, x in truth.items()}
        return replace(reply, parameters=ndarrays_to_parameters(to_flower_arrays(pack(lies))))

    VirtualFarm.fit = TELL_THE_TRUTH if factor == 1 else fit
    result = summary(simulate(crop / "train", plan, test=crop / "test", out=out))
    show(
        combine=plan.combine,
        factor=factor,
        lying_in=only or "all",
        accuracy=result["accuracy"],
        distrusted=list(result["distrusted"]),
        megabytes_up=max(farm["bytes_up"] for farm in result["farms"].values()) / 1e6,
        rounds_kept=sum(one["kept"] for one in result["rounds"]),
    )


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--crop", default="maize")
    options.add_argument("--combine", nargs="+", default=["clip", "median", "trimmed-mean", "krum"])
    options.add_argument("--only", default="", help="the one kind of request to lie in, such as update or product")
    options.add_argument("--plan", nargs="+", default=[], metavar="KEY=VALUE")
    arguments = options.parse_args()
    keys = {"farms": 10, "privacy": "trusted-server"} | dict(pair.split("=") for pair in arguments.plan)
    with bench() as here:
        os.environ["FARMFED_HOME"] = str(here.folder / "home")
        run(arguments.data / arguments.crop, here.folder / "clean", Plan(**keys))
        for combine in arguments.combine:
            for factor in (-1, 100):
                out = here.folder / f"{combine}{factor}"
                run(arguments.data / arguments.crop, out, Plan(**keys, combine=combine), factor, arguments.only)


if __name__ == "__main__":
    main()
