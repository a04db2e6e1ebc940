"""What last season's model settles about a plan."""

from typing import get_args

from ....common.class_names import class_key, resolve_aliases
from ....common.config.plan import RECIPES, Block, Plan
from ....common.errors import UserError
from ....common.model.file import load_photo_model
from ....common.model.model import Model


def last_season(plan: Plan) -> Model | None:
    """Load the model in the plan's `start_from`, if it names one."""
    return load_photo_model(plan.start_from) if plan.start_from else None


def inherited_plan(plan: Plan) -> tuple[Plan, str]:
    """Return the plan with what last season's model settles, and a hash that tells that model from others."""
    if not (last := last_season(plan)):
        return plan, ""
    built = last.card.architecture
    settled = {"backbone": built.backbone} | {block: block in built.blocks for block in get_args(Block)}
    settled |= last.card.preprocessing.model_dump(exclude={"mean", "std"})
    for key, value in settled.items():
        if getattr(plan, key) not in (value, RECIPES[plan.recipe].get(key, Plan.model_fields[key].default)):
            raise UserError(f"{plan.start_from} has {key} = {value}, which a run that builds on it cannot change.")
    renamed = {class_key(name) for pair in plan.aliases.items() for name in pair}
    older = {alias: name for alias, name in last.card.aliases.items() if class_key(alias) not in renamed}
    aliases = dict(zip(older, resolve_aliases(list(older.values()), plan.aliases), strict=True)) | plan.aliases
    return plan.model_copy(update=settled | {"aliases": aliases}), last.key_of(list(last.weights))
