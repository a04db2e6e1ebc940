"""How many examples of each class the farms have between them."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ...common.class_names import class_numbers, unaliased
from ...common.config.plan import Plan
from ...common.limits import MIN_GROUP_SIZE
from ...common.protocol.messages import Count
from ...common.secagg.quantization import ArraySpec
from ..run import RunContext


def fewest_examples(plan: Plan) -> int:
    return MIN_GROUP_SIZE if plan.is_masked else 1


def class_counts(run: RunContext, farms: Sequence[str], classes: Sequence[str]) -> np.ndarray:
    """This also tells each farm of the classes that it alone holds."""
    plan, places = run.plan, {}
    for farm in farms:
        names = unaliased(run.state.members[farm].holdings.classes, plan.aliases)
        places[farm] = {name: at for name, at in zip(names, class_numbers(names, classes), strict=True) if at >= 0}
    holders = Counter(place for own in places.values() for place in set(own.values()))
    asks = {}
    for farm, own in places.items():
        alone_in = tuple(name for name, place in own.items() if holders[place] == 1 and plan.is_masked)
        asks[farm] = Count(plan=plan, places=own, classes=len(classes), alone_in=alone_in)
    terms = {"counts": ArraySpec.of_counts((len(classes),), run.examples(farms))}
    return run.federation.sum(asks, terms).value["counts"].astype(int)


def too_rare(run: RunContext, farms: Sequence[str]) -> tuple[int, ...]:
    """The model's classes that these farms have too few of, now that others have gone."""
    if not run.plan.is_masked:
        return ()
    return tuple(np.flatnonzero(class_counts(run, farms, run.state.classes) < MIN_GROUP_SIZE).tolist())
