"""The solve under differential privacy: clipped, noisy gradient descent on a logistic read-out."""

import math
from dataclasses import replace

import numpy as np

from ....common.arrays import Arrays
from ....common.dp.noise import STEPS_PER_UNIT, noise_width
from ....common.io.console import OnProgress, no_progress, progress, say
from ....common.metrics.intervals import share_interval
from ....common.metrics.scores import Scores
from ....common.model.readout import USUAL_MAGNITUDE, ReadOut
from ....common.protocol.requests.dp import (
    COUNT_SHARE,
    MOMENTS_LENGTH,
    SCORE_TEMPERATURES,
    NoisyGradientRequest,
    NoisyMomentsRequest,
    NoisyRequest,
    NoisyScoreRequest,
)
from ...run import RunContext, Stage
from ...state import StageState

PASSES = 2
STEPS = 40
# The shares of the budget that do not go to the gradients.
MOMENTS_SHARE = 0.1
SCORE_SHARE = 0.04
RATE = 3
MOMENTUM = 0.8
# With little noise, it is the number of examples that limits the step.
STEP_LIMIT = 1e-3
CLOUDS = 64
MOST_PHOTOS = 1_000_000


class NoisySolveState(StageState):
    """How far the descent has come. Its arrays are the `weights` and their `momentum`."""

    key = "noisy_solve"

    passes: int = 0
    """Those that have refined the features' mean and scale."""
    steps: int = 0
    examples: float = 1
    """An estimate, from a noisy count."""


class _SpentError(Exception):
    """Sums that had to be repeated have used up the budget."""


class NoisySolve(Stage):
    """Fits and scores the read-out. Farms may come and go between steps, since the noise covers any difference."""

    name = "last solve"

    def is_wanted(self, run: RunContext) -> bool:
        return run.privacy.allows(NoisyGradientRequest)

    def run(self, run: RunContext) -> None:
        state = run.state
        descent = state.of(NoisySolveState)
        if not state.rho_spent:
            state.model = run.patched(state.model, _guessed_moments(run).named())
        classes = len(state.classes)
        width = run.model().readout.width
        if not descent.arrays:
            descent.arrays = {name: np.zeros((classes, width), np.float32) for name in ("weights", "momentum")}
        try:
            while descent.passes < PASSES:
                _refine_moments(run, descent)
            with progress("Solving with noise") as on_progress:
                while descent.steps < STEPS:
                    _step(run, descent)
                    on_progress(descent.steps / STEPS)
        except _SpentError:
            say(f"Repeated steps have used up the privacy budget, so the solve ends after {descent.steps} of {STEPS}.")

        weights = descent.arrays["weights"] + MOMENTUM / (1 - MOMENTUM) * descent.arrays["momentum"]
        # Training saw features of length 1, and standardised ones are about the root of their number long.
        weights /= np.float32(math.sqrt(width))
        readout = replace(run.model().readout, weight=weights, bias=np.zeros(classes, np.float32))
        fitted = run.patched(state.model, readout.named("weight", "bias"))
        state.scores, temperature = _scored(run, descent, fitted)
        state.model = run.calibrated(fitted, temperature)
        descent.arrays = {}


def _guessed_moments(run: RunContext) -> ReadOut:
    """Guess each feature's mean and scale from coloured clouds, which cost no privacy."""
    from PIL import Image

    from ....common.model.network.frozen import FrozenNetwork  # Importing PyTorch takes seconds.

    rng = np.random.default_rng(0)
    side = run.plan.image_size

    def cloud() -> np.ndarray:
        grains = [Image.fromarray(rng.integers(256, size=(2**k, 2**k, 3), dtype=np.uint8)) for k in range(8)]
        layers = [grain.resize((side, side), Image.Resampling(rng.choice([0, 3]))) for grain in grains]
        colour = np.tensordot(rng.dirichlet(np.full(len(layers), 0.5)), np.array(layers), 1)
        grey = colour.mean(axis=2, keepdims=True)
        return (2 * grey - 128 + 2 * rng.random() * (colour - grey)).clip(0, 255).astype(np.uint8)

    network = FrozenNetwork(run.model())
    features = network.features(*network.run("trunk", np.stack([cloud() for _ in range(CLOUDS)])))
    # A scale that is guessed too small lets one feature drown the rest, while one too large costs little.
    variance = features.var(axis=0)
    return ReadOut.from_moments(features.mean(axis=0), variance + np.median(variance))


def _refine_moments(run: RunContext, descent: NoisySolveState) -> None:
    """Correct the features' mean and scale by one noisy sum, which also counts the photos."""
    readout = run.model().readout
    with progress("Passing photos through the model") as on_progress:
        share = MOMENTS_SHARE / PASSES
        total, noise = _noisy_sum(run, NoisyMomentsRequest, run.state.model, share, on_progress=on_progress)
    examples = max(total[-1], 2 * noise) / COUNT_SHARE
    per_example = MOMENTS_LENGTH * math.sqrt(readout.width / (1 - COUNT_SHARE**2)) / examples
    # The noisier a correction is, the less of it is believed.
    belief = 1 / (1 + (noise * per_example) ** 2)
    shift, stretch = (belief * per_example * total[:-1]).astype(np.float32).reshape(2, -1)
    scale = readout.scale * np.clip(1 + stretch / USUAL_MAGNITUDE, 0.3, 3)
    run.state.model = run.patched(run.state.model, ReadOut(readout.mean + readout.scale * shift, scale).named())
    descent.examples = examples
    descent.passes += 1


def _step(run: RunContext, descent: NoisySolveState) -> None:
    """Take one step of gradient descent with momentum."""
    weights = descent.arrays["weights"]
    share = (1 - MOMENTS_SHARE - SCORE_SHARE) / STEPS
    gradient, noise = _noisy_sum(
        run, NoisyGradientRequest, run.state.model, share, {"weights": weights}, most_examples=1.5 * descent.examples
    )
    rate = RATE / (math.sqrt(STEPS) * max(noise, STEP_LIMIT * descent.examples))
    momentum = (MOMENTUM * descent.arrays["momentum"] - (1 - MOMENTUM) * rate * gradient).astype(np.float32)
    descent.arrays = {"weights": weights + momentum, "momentum": momentum}
    descent.steps += 1


def _scored(run: RunContext, descent: NoisySolveState, version: str) -> tuple[Scores, float]:
    """Return a model's noisy accuracy, and the temperature at which its mean confidence equals that."""
    try:
        total, noise = _noisy_sum(run, NoisyScoreRequest, version, SCORE_SHARE, reserve=0)
    except _SpentError:
        return Scores(), 1
    right, wrong = np.maximum(total[:2], 0)
    if right + wrong < 10 * noise:
        return Scores(), 1
    accuracy = right / (right + wrong)
    confidence = np.minimum.accumulate(total[2:] * math.sqrt(len(total[2:])) / descent.examples)
    temperature = math.exp(np.interp(-min(accuracy, 0.97), -confidence, np.log(SCORE_TEMPERATURES)))
    interval = share_interval(accuracy, right + wrong, noise)
    return Scores(accuracy=accuracy, accuracy_interval=interval, scored_examples=round(right + wrong)), temperature


def _noisy_sum(
    run: RunContext,
    request_type: type[NoisyRequest],
    version: str,
    share: float,
    attached: Arrays | None = None,
    *,
    reserve: float = SCORE_SHARE,
    most_examples: float | None = None,
    on_progress: OnProgress = no_progress,
) -> tuple[np.ndarray, float]:
    """Pay for a noisy total, and return it with the standard deviation of its noise.

    Args:
        run: The run's context.
        request_type: Which sum to take.
        version: The model that it is about.
        share: Its share of the budget.
        attached: Arrays for the farms.
        reserve: The share of the budget that must be left afterwards. Otherwise this raises `_SpentError`.
        most_examples: A bound on the farms' examples, if one is known.
        on_progress: Is told how far the farms are.
    """
    privacy = run.privacy
    rho = share * privacy.budget

    def take(farms: list[str]) -> tuple[np.ndarray, float]:
        if run.state.rho_spent + rho > (1 - reserve) * privacy.budget * (1 + 1e-9):
            raise _SpentError
        # Charged and saved first, so that a step which a crash makes the server repeat is paid for twice.
        run.state.rho_spent += rho
        run.save()
        examples = most_examples or MOST_PHOTOS * len(farms)
        requests = dict.fromkeys(farms, request_type(plan=run.plan, model=version, rho=rho, most_examples=examples))
        summed = run.federation.sum(requests, attached, need=privacy.noise_quorum, on_progress=on_progress)
        total = summed.value["total"]
        noise = noise_width(rho, total.size, privacy.noise_quorum) * math.sqrt(len(summed.farms))
        return total / STEPS_PER_UNIT, noise / STEPS_PER_UNIT

    return run.membership.retry_on_dropout(take)
