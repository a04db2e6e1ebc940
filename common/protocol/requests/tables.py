"""The sums that agree on a table's columns, and that fit and score its model."""

from pydantic import Field

from ...class_names import MAX_CLASSES
from ...data.tables.schema import FOLDS, MAX_TERMS, Input, Schema
from ...metrics.regression import RANGE_EDGES
from ...model.card import ModelCard
from ..request import ModelRequest, Scope, SumRequest
from ..specs import ArraySpec, ArraySpecs, Honest
from .scoring import LOSSES, error_specs, review_specs


class TableSumRequest(SumRequest):
    """A sum over a farm's rows."""

    sums = "columns' statistics"


class ColumnMomentsRequest(TableSumRequest):
    """For each input, count the rows that have it, and sum its standardised values and their magnitudes or squares.

    Each input's sums are an array of their own, named by its place, so that each is quantized on its own scale.
    `present` ends with the number of all rows.
    """

    kind = "column_moments"

    inputs: tuple[Input, ...] = Field(max_length=2 * MAX_TERMS + 1)
    rows: int = Field(ge=1)
    """Of all farms. The sums are divided by it, to keep them small."""
    squares: bool
    classes: tuple[str, ...] = Field(max_length=MAX_CLASSES)
    """The model's. Rows of any other class are left out, as they are from the fit."""

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        sums = {str(place): ArraySpec((2,), 1e6, 1e-12) for place in range(len(self.inputs))}
        return sums | {"present": ArraySpec((len(self.inputs) + 1,), 2 * scope.examples, 1e-12)}


class LeakageRequest(TableSumRequest):
    """Return `leakage.copy_votes` for each input."""

    kind = "leakage"

    table: Schema
    classes: tuple[str, ...] = Field(max_length=MAX_CLASSES)

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        return {"votes": ArraySpec((len(self.table.inputs), 4), 2 * scope.examples, 1e-6)}


class TotalRequest(ModelRequest, TableSumRequest):
    """A sum over all rows, from which the model is fitted."""

    blurred: bool
    """Blur it even in a farm's first cohort."""


class GramRequest(TotalRequest):
    """Return the upper triangle of `linear.gram_of` the terms, and of the target if that is a number."""

    kind = "gram"

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        size = _triangle(scope.model(self.model).card)
        return {"gram": ArraySpec((size,), 4 * scope.examples, 1e-12, honest=Honest.SIMILAR)}


class LogisticGradientRequest(TotalRequest):
    """Return `logistic.logistic_gradient` at the attached `fit`."""

    kind = "logistic_gradient"

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        bound = 100 * scope.examples
        return {
            "loss": ArraySpec((1,), bound, 1e-12, honest=LOSSES),
            "gradient": ArraySpec(scope.attached["fit"].shape, bound, 1e-12),
        }


class LeverageRequest(ModelRequest, TableSumRequest):
    """Give 1 to object to an exact total: in a later cohort, or if a row stands out under the attached `whitening`."""

    kind = "leverage"

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        return {"objections": ArraySpec.of_counts((1,), scope.farms)}


class LevelCountsRequest(ModelRequest, TableSumRequest):
    """For each category input in turn, count the rows with none of its levels, and then those with each."""

    kind = "level_counts"

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        size = sum(column.width + 1 for column in scope.model(self.model).card.columns.inputs if column.levels)
        return {"counts": ArraySpec.of_counts((size,), scope.examples, axes=())}


class FoldGramsRequest(ModelRequest, TableSumRequest):
    """Return the upper triangle of `linear.gram_of` each fold's blurred rows."""

    kind = "fold_grams"

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        size = _triangle(scope.model(self.model).card)
        # Blurred sums need no fine rounding, and so take half the bytes.
        step = 1e-8 * scope.examples
        return {"grams": ArraySpec((FOLDS, size), 4 * scope.examples, step, honest=Honest.SIMILAR)}


class LogisticSumsRequest(ModelRequest, TableSumRequest):
    """Return `logistic.logistic_sums` of the blurred rows at the attached `fits`, with held-out losses averaged."""

    kind = "logistic_sums"

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        fits, outputs, terms = scope.attached["fits"].shape
        size = outputs * terms
        bound = 100 * scope.examples
        return {
            "losses": ArraySpec((fits, 2), bound, 1e-12, honest=LOSSES),
            "gradients": ArraySpec((fits, outputs, terms), bound, 1e-12),
            "hessians": ArraySpec((fits, size * (size + 1) // 2), bound, 1e-12, honest=Honest.SIMILAR),
        }


class TableReviewRequest(ModelRequest, TableSumRequest):
    """Score a table's model beside the farm's own, and count each input's lowest and highest value in bins.

    With attached `fits`, each fold is scored by the fit that left it out. With a `leverage`, the model scores the rows
    that it learnt from, with errors as large as if each had been held out. With neither, it scores the first fold.
    """

    kind = "table_review"
    sums = "scores"

    rows: int = Field(ge=1)
    """Of all farms, so that a farm can compare its columns with the others'."""
    leverage: float | None = Field(ge=0, lt=1)
    """As in `linear.RidgeSolution`."""

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        card = scope.model(self.model).card
        rows = scope.examples
        shape = len(card.columns.inputs), len(RANGE_EDGES) - 1
        specs = {"ranges": ArraySpec.of_counts(shape, 2 * scope.farms, axes=(1,))}
        if classes := len(card.classes):
            return {**specs, **review_specs(classes, rows), "confusion": ArraySpec.of_counts((classes, classes), rows)}
        return {**specs, **error_specs(rows), "comparison": ArraySpec((4,), 1e4 * rows, 1e-9)}


def _triangle(card: ModelCard) -> int:
    """Count the numbers in the upper triangle of a model's Gram matrix."""
    size = 1 + card.columns.width + (not card.classes)
    return size * (size + 1) // 2
