"""The plan: everything that an operator can choose about a run."""

from enum import Enum
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationInfo, field_validator, model_validator

from ..class_names import MAX_CLASSES, ClassName, class_key
from ..data.tables.schema import Heading
from .troubles import Trouble

# timm would take a name with a prefix for a place to fetch a model from.
BackboneName = Annotated[str, StringConstraints(pattern=r"^[a-z0-9_]+(\.[a-z0-9_]+)?$", max_length=100)]
Block = Literal["mobilevit", "cbam", "esa"]
StrategyName = Annotated[str, StringConstraints(pattern=r"^[a-z0-9_-]+$", max_length=100)]
STRATEGY_NAMES = ["adaclass", "fedavg", "fedprox", "feddyn", "scaffold", "fednova", "fedbn"]
"""The built-in strategies. `farmfed.strategies` finds the class of each by its name."""
IMAGE_SIZE = 224
SMALLEST_IMAGE = 64
LARGEST_IMAGE = 512
MAX_FARMS = 1000
VIRTUAL_FARMS = 10
SURE_ABOVE = 0.9

RECIPES: dict[str, dict[str, Any]] = {
    "default": {},
    "quick": {"rounds": 0},
    "paper": {
        "solve": False,
        "rounds": 18,
        "epochs": 2,
        "batch_size": 32,
        "learning_rate": 0.001,
        "schedule": "step",
        "layers": "all",
        "balance": "class-weights",
        "enhance": True,
        "rounding": 0,
    },
}

TABLE_DEFAULTS = {"rounds": 0, "penalty": 0, "layers": "all", "balance": "none", "rounding": 0}
TABLE_NETWORK_DEFAULTS = {"rounds": 20, "epochs": 2, "batch_size": 32, "learning_rate": 0.01}
SGD_DEFAULTS = {"learning_rate": 0.02}

FILE_KEYS = ("weights", "start_from", "favour")
"""The keys whose values are paths."""
CASE_SENSITIVE_KEYS = (*FILE_KEYS, "target")
ATTENDANCE_KEYS = {"farms", "quorum", "patience", "grace"}
"""The keys that concern who is waited for, which may change when a run resumes."""
SELECTION_KEYS = {"classes", "aliases", "held_out"}
"""The keys that choose which of a farm's examples a sum has."""


class Topic(Enum):
    """The heading under which `--help-all` lists a key. Each of the plan's fields is annotated with one."""

    RUN = "the run"
    FARMS = "the farms"
    CLASSES = "classes and scoring"
    TABLES = "tables"
    PHOTOS = "photos and their network"
    READOUT = "the read-out"
    ROUNDS = "rounds of training"
    AGGREGATION = "combining the updates"
    PRIVACY = "privacy"
    CONTRIBUTIONS = "contributions"


EVERYDAY = "everyday"
"""The annotation of the few fields that `--help` shows."""


class Plan(BaseModel):
    """Every choice about a run, with its bounds and its help. The commands' options are made from these fields.

    Defaults are the `default` recipe's. Another recipe changes some, and the operator's own keys win.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    recipe: Annotated[Literal["default", "quick", "paper"], Topic.RUN, EVERYDAY] = Field(
        default="default", description="The stages and their settings"
    )
    strategy: Annotated[StrategyName, Topic.AGGREGATION] = Field(
        default="adaclass", examples=STRATEGY_NAMES, description="How the farms train together and are weighed"
    )
    data_share: Annotated[float, Topic.AGGREGATION] = Field(
        default=0.7, ge=0, le=1, description="Part of AdaClass's weight that goes by size"
    )
    pull: Annotated[float, Topic.AGGREGATION] = Field(
        default=0.01, gt=0, le=100, description="FedProx's mu and FedDyn's alpha"
    )
    farms: Annotated[int, Topic.FARMS, EVERYDAY] = Field(
        default=3, ge=1, le=MAX_FARMS, description="The run starts when this many farms have joined"
    )
    seed: Annotated[int, Topic.RUN] = Field(
        default=0, ge=0, lt=2**32, description="Seeds the partition, the sampling and the training"
    )
    classes: Annotated[tuple[ClassName, ...], Topic.CLASSES] = Field(
        default=(), max_length=MAX_CLASSES, description="Learn only these classes, not all that the farms hold"
    )
    aliases: Annotated[dict[ClassName, ClassName], Topic.CLASSES] = Field(
        default={}, max_length=4 * MAX_CLASSES, description="Other names for classes, each with the class that it means"
    )
    focus: Annotated[tuple[ClassName, ...], Topic.CLASSES] = Field(
        default=(), max_length=MAX_CLASSES, description="Also report the mean recall over these classes"
    )
    held_out: Annotated[float, Topic.CLASSES] = Field(
        default=0.1, gt=0, le=0.5, description="Share of photos that farms keep back for scoring"
    )
    sure_above: Annotated[float, Topic.CLASSES] = Field(
        default=SURE_ABOVE, ge=0, le=1, description="Calibrated confidence from which a familiar photo's answer is sure"
    )
    start_from: Annotated[Path | None, Topic.RUN, EVERYDAY] = Field(
        default=None, exclude=True, description="Last season's run or model, to build on"
    )

    target: Annotated[Heading | None, Topic.TABLES, EVERYDAY] = Field(
        default=None, description="The column to predict, which makes it a run on tables"
    )
    task: Annotated[Literal["auto", "number", "class"], Topic.TABLES] = Field(
        default="auto", description="What the target is; auto takes words, or 0 and 1, for classes"
    )
    columns: Annotated[tuple[Heading, ...], Topic.TABLES] = Field(
        default=(), description="Learn only from these columns"
    )
    exclude: Annotated[tuple[Heading, ...], Topic.TABLES] = Field(
        default=(), description="Never learn from these columns"
    )
    categories: Annotated[tuple[Heading, ...], Topic.TABLES] = Field(
        default=(), description="Columns that hold categories, even as numbers or on one farm alone"
    )
    hold_out_by: Annotated[tuple[Heading, ...], Topic.TABLES] = Field(
        default=(), description="Rows alike in these columns are held out together"
    )
    network: Annotated[bool, Topic.TABLES] = Field(
        default=False, description="Train a small neural network on top of a table's linear model"
    )

    backbone: Annotated[BackboneName, Topic.PHOTOS] = Field(
        default="efficientnet_b0", description="Any convolutional network of timm's"
    )
    pretrained: Annotated[bool, Topic.PHOTOS] = Field(
        default=True, description="Start from the backbone's published weights"
    )
    weights: Annotated[Path | None, Topic.PHOTOS] = Field(
        default=None, exclude=True, description="The backbone's safetensors file, in place of the model hub"
    )
    mobilevit: Annotated[bool, Topic.PHOTOS] = Field(
        default=True, description="Put the MobileViT block after the backbone"
    )
    cbam: Annotated[bool, Topic.PHOTOS] = Field(
        default=True, description="Put channel and spatial attention after that"
    )
    esa: Annotated[bool, Topic.PHOTOS] = Field(default=True, description="Put dilated spatial attention last")
    image_size: Annotated[int, Topic.PHOTOS] = Field(
        default=IMAGE_SIZE, ge=SMALLEST_IMAGE, le=LARGEST_IMAGE, description="Photos are resized to this square"
    )
    enhance: Annotated[bool, Topic.PHOTOS] = Field(
        default=False, description="Apply CLAHE, gamma and denoising to every photo"
    )
    flips: Annotated[bool, Topic.PHOTOS] = Field(default=True, description="A flipped photo is of the same class")
    views: Annotated[int, Topic.PHOTOS] = Field(
        default=1, ge=1, le=4, description="Flips of a photo whose features are averaged"
    )

    solve: Annotated[bool, Topic.READOUT] = Field(
        default=True, description="Fit the read-out, before and after the rounds"
    )
    penalty: Annotated[float, Topic.READOUT] = Field(
        default=1500, ge=0, description="On the squared weights; with 0, a table's is cross-validated"
    )

    rounds: Annotated[int, Topic.ROUNDS, EVERYDAY] = Field(
        default=6, ge=0, le=1000, description="Rounds of local training"
    )
    epochs: Annotated[int, Topic.ROUNDS] = Field(
        default=1, ge=1, le=100, description="Passes over a farm's photos in each round"
    )
    layers: Annotated[Literal["head", "upper", "all"], Topic.ROUNDS] = Field(
        default="upper", description="Train the classifier, all above a cached trunk, or all on augmented photos"
    )
    optimiser: Annotated[Literal["adamw", "sgd"], Topic.ROUNDS] = Field(
        default="adamw", description="What takes a farm's training steps"
    )
    batch_size: Annotated[int, Topic.ROUNDS] = Field(
        default=16, ge=1, le=256, description="Photos in one training step"
    )
    learning_rate: Annotated[float, Topic.ROUNDS] = Field(
        default=0.0025, gt=0, le=1, description="The peak rate, which cosine lowers for over 1,000 photos"
    )
    schedule: Annotated[Literal["cosine", "step"], Topic.ROUNDS] = Field(
        default="cosine", description="How the rate falls over the rounds"
    )
    balance: Annotated[Literal["logit-adjustment", "class-weights", "sampling", "none"], Topic.ROUNDS] = Field(
        default="logit-adjustment", description="How training allows for a farm's mix of classes"
    )
    batch_norm: Annotated[Literal["averaged", "local", "re-estimated"], Topic.AGGREGATION] = Field(
        default="averaged", description="What becomes of the farms' batch-norm statistics"
    )
    uploads: Annotated[Literal["rounded", "8-bit"], Topic.AGGREGATION] = Field(
        default="rounded", description="Round updates and carry the error over, or send plain 8-bit numbers"
    )
    rounding: Annotated[float, Topic.AGGREGATION] = Field(
        default=2, ge=0, le=4, description="Step to which updates are rounded, in standard deviations; 0 is exact"
    )
    stop_at: Annotated[float | None, Topic.ROUNDS] = Field(
        default=None, gt=0, le=1, description="End the rounds at this held-out accuracy"
    )
    plateau: Annotated[int | None, Topic.ROUNDS] = Field(
        default=None, ge=1, description="End the rounds after this many without a better score"
    )

    privacy: Annotated[Literal["masked", "trusted-server"], Topic.PRIVACY] = Field(
        default="masked", description="Whether the server gets only sums, or each farm's own messages"
    )
    epsilon: Annotated[float | None, Topic.PRIVACY] = Field(
        default=None, ge=0.1, le=100, description="The differential privacy that the run spends, for one example"
    )
    delta: Annotated[float, Topic.PRIVACY] = Field(
        default=1e-5, ge=1e-12, le=1e-3, description="The delta that goes with epsilon"
    )
    combine: Annotated[Literal["mean", "clip", "median", "trimmed-mean", "krum"], Topic.AGGREGATION] = Field(
        default="mean", description="How a trusted server combines updates; all but the mean also screen the solve"
    )
    hostile: Annotated[float, Topic.AGGREGATION] = Field(
        default=0.2, gt=0, lt=0.5, description="Share of farms that trimmed-mean and krum distrust"
    )
    contributions: Annotated[bool, Topic.CONTRIBUTIONS] = Field(
        default=False, description="Value each farm's contribution, under a trusted server"
    )
    favour: Annotated[Path | None, Topic.CONTRIBUTIONS] = Field(
        default=None, exclude=True, description="A record of rewards, whose helpful farms are drawn more often"
    )

    fraction: Annotated[float, Topic.FARMS] = Field(
        default=1, gt=0, le=1, description="Share of the farms that train in each round"
    )
    quorum: Annotated[int | None, Topic.FARMS] = Field(
        default=None, ge=1, description="Fewest farms that the run goes on with; else a majority"
    )
    min_examples: Annotated[int, Topic.FARMS] = Field(
        default=1, ge=1, description="Fewest photos or rows that a farm needs to take part"
    )
    min_classes: Annotated[int, Topic.FARMS] = Field(
        default=1, ge=1, description="Fewest classes that a farm needs to take part"
    )
    patience: Annotated[float, Topic.FARMS] = Field(
        default=180, gt=0, le=86400, description="Seconds that a solve waits for a silent farm"
    )
    grace: Annotated[float, Topic.FARMS] = Field(
        default=120, ge=0, description="Seconds that the finished model waits for absent farms"
    )

    troubles: Annotated[tuple[Trouble, ...], Topic.FARMS] = Field(
        default=(), description="What is wrong with chosen farms, in a simulation"
    )

    @model_validator(mode="before")
    @classmethod
    def _fill_from_recipe(cls, keys: object) -> object:
        """Add the defaults that the recipe, the task and the optimiser imply, under the operator's own keys."""
        if not isinstance(keys, dict):
            return keys
        given = {
            key: value.lower() if isinstance(value, str) and key not in CASE_SENSITIVE_KEYS else value
            for key, value in keys.items()
        }
        recipe = given.get("recipe")
        if not isinstance(recipe, str):
            recipe = "quick" if given.get("epsilon") else "default"

        defaults = {"recipe": recipe} | RECIPES.get(recipe, {})
        if given.get("target"):
            defaults |= TABLE_DEFAULTS
            if str(given.get("network")).lower() == "true":  # An option's value is still text here.
                defaults |= TABLE_NETWORK_DEFAULTS
        if given.get("optimiser") == "sgd":
            defaults |= SGD_DEFAULTS
        return defaults | given

    @field_validator("strategy")
    @classmethod
    def _check_strategy(cls, name: str, info: ValidationInfo) -> str:
        """Refuse an unknown strategy, but only if the validation's context lists the added ones.

        A stored run must open on a machine that lacks its strategy.
        """
        if info.context and name not in STRATEGY_NAMES and name not in info.context():
            raise ValueError(f"it must be one of {', '.join([*STRATEGY_NAMES, *info.context()])}")
        return name

    @property
    def blocks(self) -> tuple[Block, ...]:
        """The blocks that follow the backbone, in their order."""
        return tuple(block for block in get_args(Block) if getattr(self, block))

    @property
    def noun(self) -> str:
        """The word for one example, in messages."""
        return "row" if self.target else "photo"

    @property
    def is_masked(self) -> bool:
        """Whether the plan asks for secure aggregation."""
        return self.privacy == "masked"

    @property
    def update_rounding(self) -> float:
        """The step to which updates are rounded, in standard deviations.

        It is finer under robust aggregation, since coarse rounding leaves mostly zeros, whose median is zero.
        """
        return self.rounding if self.combine == "mean" else min(self.rounding, 0.25)

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        """Refuse keys that contradict each other."""
        if not self.solve and not self.rounds:
            raise ValueError("with no solve and no rounds, nothing would be learnt")
        if self.quorum and self.quorum > self.farms:
            raise ValueError(f"a quorum of {self.quorum} is more than the {self.farms} farms")
        aliased_classes = {
            class_key(name) for alias, name in self.aliases.items() if class_key(alias) != class_key(name)
        }
        if chained := [alias for alias in self.aliases if class_key(alias) in aliased_classes]:
            raise ValueError(f"'{chained[0]}' is an alias, so no other alias can mean it")
        if self.strategy == "fedbn" and self.batch_norm == "re-estimated":
            raise ValueError("fedbn keeps batch norm on the farms, so it cannot be re-estimated")
        if self.views > 1 and not self.flips:
            raise ValueError("views are flips, so with flips = false there can be only one")
        if self.contributions and self.is_masked:
            raise ValueError('contributions need each farm\'s own statistics, and so privacy = "trusted-server"')
        if self.combine != "mean" and self.is_masked:
            raise ValueError(f'{self.combine} compares farms\' own updates, so it needs privacy = "trusted-server"')
        return self

    @model_validator(mode="after")
    def _check_task(self) -> Self:
        """Refuse the keys for photos in a run on tables, and the reverse."""
        problems = self._table_problems() if self.target else self._photo_problems()
        if problems:
            raise ValueError("; and ".join(problems))
        return self

    def _table_problems(self) -> list[str]:
        problems = []
        if self.epsilon or self.start_from or not self.solve:
            problems.append("a table's run cannot use epsilon, start_from or the paper recipe")
        if bool(self.rounds) != self.network:
            problems.append("a table's run has rounds if, and only if, network = true")
        if self.layers != "all":
            problems.append("a table's network trains all its layers")
        return problems

    def _photo_problems(self) -> list[str]:
        problems = []
        names_columns = self.columns or self.exclude or self.categories or self.hold_out_by
        if names_columns or self.network or self.task != "auto":
            problems.append("the keys for tables need a target")
        if not self.penalty:
            problems.append("photos need a penalty above 0")
        return problems

    @model_validator(mode="after")
    def _check_epsilon(self) -> Self:
        """Refuse the keys that differential privacy cannot honour."""
        if not self.epsilon:
            return self
        problems = []
        if self.rounds:
            problems.append(f"the {self.recipe} recipe's rounds cannot honour it, so use the quick recipe")
        if len(self.classes) < 2:
            problems.append("the plan must list its classes, since the farms keep theirs secret")
        if not self.is_masked:
            problems.append("privacy must be masked, since each farm adds only a part of the noise")
        if self.start_from:
            problems.append("a run cannot use start_from, which needs the farms' classes")
        if self.min_examples > 1 or self.min_classes > 1:
            problems.append("min_examples and min_classes cannot be checked")
        if problems:
            raise ValueError(f"with epsilon, {'; and '.join(problems)}")
        return self
