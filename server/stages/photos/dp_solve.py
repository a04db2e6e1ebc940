"""The solve under differential privacy: clipped, noisy gradient descent on a logistic read-out."""

import math
from typing import Literal

import numpy as np

from ....common.dp.accounting import rho_for
from ....common.dp.noise import COUNT_SHARE, LEVELS, MOMENTS_LENGTH, PRIVATE_TEMPERATURES, noise_width
from ....common.io.console import OnProgress, no_progress, progress, say
from ....common.metrics.scores import Scores
from ....common.model import readout
from ....common.protocol.messages import Release
from ....common.secagg.quantization import ArraySpec
from ...run import RunContext

PASSES, STEPS = 2, 40
MOMENTS_SHARE, SCORE_SHARE = 0.1, 0.04
RATE, MOMENTUM = 3, 0.8
# With little noise, it is the number of examples that limits the step.
STEP_LIMIT = 1e-3
CLOUDS = 64
MOST_PHOTOS = 1_000_000


class _SpentError(Exception):
    """Releases that had to be repeated have used up the budget."""


def private_solve(run: RunContext) -> None:
    """Farms may come and go between steps, since the noise covers any difference between sums."""
    state, descent, budget = run.state, run.state.descent, rho_for(run.plan.epsilon or 0, run.plan.delta)
    if not descent.rho_spent:
        state.model = run.patched(state.model, _guessed_moments(run))
    shape = (len(state.classes), len(run.model().weights["readout.mean"]))
    state.carry = state.carry or {"weights": np.zeros(shape, np.float32), "momentum": np.zeros(shape, np.float32)}
    try:
        while descent.passes < PASSES:
            _refine_moments(run, budget * MOMENTS_SHARE / PASSES, budget * (1 - SCORE_SHARE))
        with progress("Solving with noise") as on_progress:
            while descent.steps < STEPS:
                _step(run, budget * (1 - MOMENTS_SHARE - SCORE_SHARE) / STEPS, budget * (1 - SCORE_SHARE))
                on_progress(descent.steps / STEPS)
    except _SpentError:
        say(f"Repeated steps have used up the privacy budget, so the solve ends after {descent.steps} of {STEPS}.")

    # Training saw features of length 1, and standardised ones are about the root of their number long.
    weights = state.carry["weights"] + MOMENTUM / (1 - MOMENTUM) * state.carry["momentum"]
    readout = {
        "readout.weight": weights / np.float32(math.sqrt(shape[1])),
        "readout.bias": np.zeros(shape[0], np.float32),
    }
    fitted = run.patched(state.model, readout)
    try:
        state.scores, temperature = _scored(run, fitted, budget * SCORE_SHARE, budget)
    except _SpentError:
        state.scores, temperature = Scores(), 1
    state.model = run.calibrated(fitted, temperature)
    state.carry = {}


def _guessed_moments(run: RunContext) -> dict[str, np.ndarray]:
    """From coloured clouds, which cost no privacy and give each feature's order of magnitude."""
    from PIL import Image

    from ....common.model.network.frozen import FrozenNetwork  # Importing PyTorch takes seconds.

    rng, network, side = np.random.default_rng(0), FrozenNetwork(run.model()), run.plan.image_size

    def cloud() -> np.ndarray:
        grains = [Image.fromarray(rng.integers(256, size=(2**k, 2**k, 3), dtype=np.uint8)) for k in range(8)]
        layers = [grain.resize((side, side), Image.Resampling(rng.choice([0, 3]))) for grain in grains]
        colour = np.tensordot(rng.dirichlet(np.full(len(layers), 0.5)), np.array(layers), 1)
        grey = colour.mean(axis=2, keepdims=True)
        return (2 * grey - 128 + 2 * rng.random() * (colour - grey)).clip(0, 255).astype(np.uint8)

    features = network.features(*network.run("trunk", np.stack([cloud() for _ in range(CLOUDS)])))
    # A scale that is guessed too small lets one feature drown the rest, while one too large costs little.
    variance = features.var(axis=0)
    return {"readout.mean": features.mean(axis=0), "readout.scale": readout.scale_of(variance + np.median(variance))}


def _refine_moments(run: RunContext, rho: float, limit: float) -> None:
    state, weights = run.state, run.model().weights
    mean, scale = weights["readout.mean"], weights["readout.scale"]
    with progress("Passing photos through the model") as on_progress:
        total, noise = _release(run, "moments", state.model, (2 * len(mean) + 1,), rho, limit, on_progress=on_progress)
    examples = max(total[-1], 2 * noise) / COUNT_SHARE
    per_example = MOMENTS_LENGTH * math.sqrt(len(mean) / (1 - COUNT_SHARE**2)) / examples
    # The noisier a correction is, the less of it is believed.
    belief = 1 / (1 + (noise * per_example) ** 2)
    shift, stretch = (belief * per_example * total[:-1]).astype(np.float32).reshape(2, -1)
    stretched = scale * np.clip(1 + stretch / readout.USUAL_MAGNITUDE, 0.3, 3)
    state.model = run.patched(state.model, {"readout.mean": mean + scale * shift, "readout.scale": stretched})
    state.descent.examples = examples
    state.descent.passes += 1


def _step(run: RunContext, rho: float, limit: float) -> None:
    state, weights = run.state, run.state.carry["weights"]
    gradient, noise = _release(run, "gradient", state.model, weights.shape, rho, limit, weights)
    rate = RATE / (math.sqrt(STEPS) * max(noise, STEP_LIMIT * state.descent.examples))
    momentum = (MOMENTUM * state.carry["momentum"] - (1 - MOMENTUM) * rate * gradient).astype(np.float32)
    state.carry = {"weights": weights + momentum, "momentum": momentum}
    state.descent.steps += 1


def _scored(run: RunContext, version: str, rho: float, limit: float) -> tuple[Scores, float]:
    """The temperature is the one at which the mean confidence equals the accuracy."""
    total, noise = _release(run, "score", version, (2 + len(PRIVATE_TEMPERATURES),), rho, limit)
    right, wrong = np.maximum(total[:2], 0)
    if right + wrong < 10 * noise:
        return Scores(), 1
    accuracy = right / (right + wrong)
    confidence = np.minimum.accumulate(total[2:] * math.sqrt(len(total[2:])) / run.state.descent.examples)
    temperature = math.exp(np.interp(-min(accuracy, 0.97), -confidence, np.log(PRIVATE_TEMPERATURES)))
    return Scores(accuracy=accuracy, scored_examples=round(right + wrong)), temperature


def _release(
    run: RunContext,
    what: Literal["moments", "gradient", "score"],
    version: str,
    shape: tuple[int, ...],
    rho: float,
    limit: float,
    weights: np.ndarray | None = None,
    on_progress: OnProgress = no_progress,
) -> tuple[np.ndarray, float]:
    """The noisy total, and the standard deviation of its noise."""
    plan, descent = run.plan, run.state.descent
    ask = Release(plan=plan, model=version, what=what, rho=rho)
    width = noise_width(rho, math.prod(shape), plan.noise_quorum)

    def take(farms: list[str]) -> tuple[np.ndarray, float]:
        if descent.rho_spent + rho > limit * (1 + 1e-9):
            raise _SpentError
        # Charged and saved first, so that a step which a crash makes the server repeat is paid for twice.
        descent.rho_spent += rho
        run.save()
        examples = 1.5 * descent.examples if what == "gradient" else MOST_PHOTOS * len(farms)
        term = ArraySpec.of_counts(shape, LEVELS * examples + 20 * width * math.sqrt(len(farms)))
        attached = None if weights is None else {"directions": weights}
        total = run.federation.sum(
            dict.fromkeys(farms, ask), {"noisy": term}, attached, need=plan.noise_quorum, on_progress=on_progress
        )
        return total.value["noisy"] / LEVELS, width * math.sqrt(len(total.farms)) / LEVELS

    return run.membership.retry_on_dropout(take)
