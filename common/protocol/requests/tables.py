"""The sums that agree on a table's columns, and that fit and score its model."""

from pydantic import Field

from ...class_names import MAX_CLASSES
from ...data.tables.schema import FOLDS, MAX_TERMS, Input, Schema
from ...metrics.ranges import range_marks
from ...model.card import ModelCard
from ...secagg.blinding import PRIME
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
    """Ask whether any farm objects to an exact total. The reply is a `Blinder.threshold_part`, which hides how many do.

    A farm objects in a later cohort, or if one of its rows stands out: among all rows by the attached `whitening`,
    or without that among its own.
    """

    kind = "leverage"

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        return {"objects": _on_any_farm((), scope)}


class LevelCountsRequest(ModelRequest, TableSumRequest):
    """For each category input, named by its place, count the rows with none of its levels, and then those with each."""

    kind = "level_counts"

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        inputs = enumerate(scope.model(self.model).card.columns.inputs)
        return {
            str(place): ArraySpec.of_counts((one.width + 1,), scope.examples) for place, one in inputs if one.levels
        }


class FoldSizesRequest(ModelRequest, TableSumRequest):
    """Count each fold's rows."""

    kind = "fold_sizes"

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        return {"sizes": ArraySpec((FOLDS,), 2 * scope.examples, 1e-3)}


class FoldsRequest(ModelRequest, TableSumRequest):
    """A sum over each fold, which is always blurred."""

    fold_sizes: tuple[float, ...] = Field(min_length=FOLDS, max_length=FOLDS)
    """The total of a `FoldSizesRequest`. The fewer rows a fold has, the more jitter each of them takes."""


class FoldGramsRequest(FoldsRequest):
    """Return the upper triangle of `linear.gram_of` each fold's blurred rows."""

    kind = "fold_grams"

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        size = _triangle(scope.model(self.model).card)
        # Blurred sums need no fine rounding, and so take half the bytes.
        step = 1e-8 * scope.examples
        return {"grams": ArraySpec((FOLDS, size), 4 * scope.examples, step, honest=Honest.SIMILAR)}


class LogisticSumsRequest(FoldsRequest):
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
    """Score a table's model beside the farm's own, and test which `ranges.marks_passed` on any farm.

    With attached `fits`, each fold is scored by the fit that left it out. With a `leverage`, the model scores the rows
    that it learnt from, with errors as large as if each had been held out. With neither, it scores the first fold.
    """

    kind = "table_review"
    sums = "scores"

    rows: int = Field(ge=1, lt=2**63)
    """Of all farms, so that a farm can compare its columns with the others'."""
    leverage: float | None = Field(ge=0, lt=1)
    """As in `linear.RidgeSolution`."""

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        card = scope.model(self.model).card
        rows = scope.examples
        shape = len(card.columns.ranged()), 2, len(range_marks(self.rows)) - 1
        specs = {"ranges": _on_any_farm(shape, scope)} if shape[0] else {}
        if classes := len(card.classes):
            return {**specs, **review_specs(classes, rows), "confusion": ArraySpec.of_counts((classes, classes), rows)}
        return {**specs, **error_specs(rows), "comparison": ArraySpec((4,), 1e4 * rows, 1e-9)}


def _on_any_farm(shape: tuple[int, ...], scope: Scope) -> ArraySpec:
    """Describe blinded tests, each of which shows only whether something holds on at least one farm."""
    return ArraySpec.of_integers((*shape, 1), PRIME * scope.farms)


def _triangle(card: ModelCard) -> int:
    """Count the numbers in the upper triangle of a model's Gram matrix."""
    size = 1 + card.columns.width + (not card.classes)
    return size * (size + 1) // 2
