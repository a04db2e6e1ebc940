"""The course of a run: census, solve, rounds, solve, and the model to every farm."""

from collections.abc import Callable

from ..common.classes import MAX_CLASSES, distinct_classes, unknown_classes
from ..common.console import counted, duration, say
from ..common.errors import UserError
from ..common.files import write_whole
from ..common.metrics import Scores
from ..common.model.file import MODEL_FILE, SHARPNESS, Architecture, Calibration, Card, Model, Preprocessing
from ..common.model.lineage import make_patch
from .delivery import deliver
from .readout import standardise
from .rounds import rounds
from .run import Run
from .summary import write_summary

EARLY_MODEL_FILE = "model-so-far.safetensors"

# Bounds on a solve's relative error. They are loose by some twenty times, and each step costs every farm a message.
FAIR, EXACT = 0.5, 0.003

Test = Callable[[Model], Scores]


def conduct(run: Run, test: Test | None = None) -> None:
    """Does whatever is left of the run."""
    plan, state = run.plan, run.state
    if state.finished:
        deliver(run)
        return
    stages = {
        "census": (_census, True),
        "first solve": (_first_solve, plan.solve and plan.rounds),
        "rounds": (_rounds, plan.rounds),
        "last solve": (_last_solve, plan.solve),
        "calibration": (_calibrate, not plan.solve),
    }
    for name, (stage, wanted) in stages.items():
        if wanted and name not in state.stages_done:
            stage(run)
            state.stages_done.append(name)
            run.save()
    _publish(run, test)
    deliver(run)
    write_summary(run)  # Now with the bytes of the delivery.


def _census(run: Run) -> None:
    # No other stage needs PyTorch, which takes seconds to import.
    from ..common.model.pretrained import fresh_layers, pretrained_backbone

    plan, lineage = run.plan, run.folder.lineage
    backbone = lineage.add(make_patch(None, None, replace=pretrained_backbone(plan.backbone, plan.weights)))
    farms = run.membership.assemble()
    run.start_clock()
    held = [name for farm in farms for name in run.state.members[farm].holdings.classes]
    classes = distinct_classes(plan.classes or held)
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise UserError(
            f"A model needs 2 to {MAX_CLASSES} classes, and the farms have {len(classes):,} ({classes[0]}). "
            "Each farm's --data must hold one folder for each disease."
        )
    if unheld := unknown_classes(classes, held):
        say(f"No farm has photos of {', '.join(unheld)} yet. Check the spelling in the plan's classes.")
    card = Card(
        architecture=Architecture(backbone=plan.backbone),
        classes=classes,
        preprocessing=Preprocessing(image_size=plan.image_size, enhance=plan.enhance, views=plan.views),
    )
    run.state.classes = classes
    run.state.model = lineage.add(make_patch(backbone, card, replace=fresh_layers(card)))
    say(f"Starting a {plan.recipe} run with {counted(len(farms), 'farm')} on: {', '.join(classes)}.")


def _first_solve(run: Run) -> None:
    """Leaves a usable model, for the rounds to start from."""

    def solve(farms: list[str]) -> str:
        problem = standardise(run, run.state.model, farms, "training")
        return _calibrated(run, problem.fitted(problem.solve(FAIR, for_rounds=True)), farms)

    run.state.model = run.membership.persevere(solve)
    write_whole(run.folder.path / EARLY_MODEL_FILE, run.model().to_bytes())
    say(f"First model, on held-out photos: {run.state.scores}. It is in {run.folder.path / EARLY_MODEL_FILE}.")


def _rounds(run: Run) -> None:
    first, goal = run.state.scores, run.plan.stop_at
    if goal and first and not run.state.rounds and (first.accuracy or 0) >= goal:
        say(f"Stopping early: the first model has reached {goal:.1%}, so there are no rounds.")
    else:
        rounds(run)


def _last_solve(run: Run) -> None:
    """Score and calibrate without the held-out examples, and then let the read-out learn from those too."""

    def solve(farms: list[str]) -> str:
        training = standardise(run, run.state.model, farms, "training")
        solution = training.solve(FAIR)
        scored = _calibrated(run, training.fitted(solution), farms)
        everything = standardise(run, scored, farms, "all")
        return everything.fitted(everything.solve(EXACT, solution))

    run.state.model = run.membership.persevere(solve)


def _calibrate(run: Run) -> None:
    run.state.model = run.membership.persevere(lambda farms: _calibrated(run, run.state.model, farms))


def _calibrated(run: Run, version: str, farms: list[str]) -> str:
    run.state.scores, temperature = run.score(version, farms)
    calibration = Calibration(temperature=temperature or (1 / SHARPNESS if run.plan.solve else 1))
    return run.patched(version, {}, card=run.model(version).card.model_copy(update={"calibration": calibration}))


def _publish(run: Run, test: Test | None) -> None:
    state = run.state
    write_whole(run.folder.path / MODEL_FILE, run.model().to_bytes())
    (run.folder.path / EARLY_MODEL_FILE).unlink(missing_ok=True)
    state.test_scores = test(run.model()) if test else None
    write_summary(run)
    state.finished = True
    run.save()
    say(f"Finished in {duration(state.seconds)}. On held-out photos: {state.scores}.")
    if state.test_scores:
        say(f"On the test photos: {state.test_scores}.")
