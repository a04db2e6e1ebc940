"""Measuring what each column does to a model's prediction, in the column's own units."""

from typing import Any

import numpy as np

from ...arrays import Arrays
from ...model.linear import table_outputs
from .schema import Input


def effects_of(
    weights: Arrays, inputs: list[tuple[Input, int]], scale: float, classes: tuple[str, ...]
) -> list[dict[str, Any]]:
    """Return the effect of each input on the prediction, the strongest first.

    A number's effect is for one unit more, and a category's is against the column's other categories. For classes they
    are changes in log odds. A network's are taken around the average row.

    Args:
        weights: The table model's weights.
        inputs: Each input with the index of its first term, as `Schema.starts` gives them.
        scale: The target's scale, which turns a standardised prediction into its units.
        classes: The model's classes, or none if it predicts a number.

    Returns:
        Records of `column`, `level`, `class`, `effect` and `typical`. For a number or a date, `typical` is the effect
        of one `Input.scale` more. They are sorted by its size.
    """
    outputs = (
        {name: index for index, name in enumerate(classes)}
        if len(classes) > 2
        else {classes[-1] if classes else None: -1}
    )
    effects = []
    for column, start in inputs:
        rows = np.zeros((max(column.width, 2), weights["head.weight"].shape[1]))
        if column.kind == "category":
            rows[np.arange(column.width), start + np.arange(column.width)] = 1
        else:
            rows[:2, start] = -1, 1
        predicted = table_outputs(weights, rows)
        predicted = (
            (predicted - predicted.mean(axis=1, keepdims=True)) * len(classes) / (len(classes) - 1)
            if classes
            else predicted * scale
        )
        for name, output in outputs.items():
            values = predicted[:, output]
            if column.kind == "category":
                changes = zip(column.levels, values - values.mean(), strict=False)
                effects += [
                    {"column": column.name, "level": level, "class": name, "effect": change, "typical": change}
                    for level, change in changes
                ]
            else:
                typical = (values[1] - values[0]) / 2
                level = "a year later" if column.kind == "date" else None
                effects.append(
                    {
                        "column": column.name,
                        "level": level,
                        "class": name,
                        "effect": typical / column.scale,
                        "typical": typical,
                    }
                )
    return sorted(effects, key=lambda effect: -abs(effect["typical"]))
