"""What each column does to a model's answer, in the column's own units."""

from typing import Any

import numpy as np

from ...arrays import Arrays
from ...model.linear import table_outputs
from .schema import Input


def effects_of(
    weights: Arrays, inputs: list[tuple[Input, int]], scale: float, classes: tuple[str, ...]
) -> list[dict[str, Any]]:
    """The strongest first. `scale` is the target's. For classes they are changes in log odds.

    A number's is for one unit more, and a category's is against the column's other categories. A network's are taken
    around the average row.
    """
    outputs = (
        {name: place for place, name in enumerate(classes)}
        if len(classes) > 2
        else {classes[-1] if classes else None: -1}
    )
    found = []
    for one, start in inputs:
        rows = np.zeros((max(one.width, 2), weights["head.weight"].shape[1]))
        if one.kind == "category":
            rows[np.arange(one.width), start + np.arange(one.width)] = 1
        else:
            rows[:2, start] = -1, 1
        answered = table_outputs(weights, rows)
        answered = (
            (answered - answered.mean(axis=1, keepdims=True)) * len(classes) / (len(classes) - 1)
            if classes
            else answered * scale
        )
        for name, output in outputs.items():
            values = answered[:, output]
            if one.kind == "category":
                changes = zip(one.levels, values - values.mean(), strict=False)
                found += [
                    {"column": one.name, "level": level, "class": name, "effect": change, "typical": change}
                    for level, change in changes
                ]
            else:
                typical = (values[1] - values[0]) / 2
                level = "a year later" if one.kind == "date" else None
                found.append(
                    {
                        "column": one.name,
                        "level": level,
                        "class": name,
                        "effect": typical / one.scale,
                        "typical": typical,
                    }
                )
    return sorted(found, key=lambda effect: -abs(effect["typical"]))
