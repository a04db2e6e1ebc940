"""The plan: everything that an operator can choose about a run."""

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
IMAGE_SIZE, SMALLEST_IMAGE, LARGEST_IMAGE = 224, 64, 512
MAX_FARMS = 1000
VIRTUAL_FARMS = 10
SURE_ABOVE = 0.9
SGD_RATE = 0.02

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

TABLES = {"rounds": 0, "penalty": 0, "layers": "all", "balance": "none", "rounding": 0}
TABLE_NETWORKS = {"rounds": 20, "epochs": 2, "batch_size": 32, "learning_rate": 0.01}

FILE_KEYS = ("weights", "start_from", "favour")
ATTENDANCE_KEYS = {"farms", "quorum", "patience", "grace"}
"""These concern who is waited for, and may change when a run resumes."""


class Plan(BaseModel):
    """Defaults are the `default` recipe's. Another recipe changes some, and the operator's own keys win."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    recipe: Literal["default", "quick", "paper"] = Field(default="default", description="The stages and their settings")
    strategy: StrategyName = Field(
        default="adaclass", examples=STRATEGY_NAMES, description="How the farms train together and are weighed"
    )
    data_share: float = Field(default=0.7, ge=0, le=1, description="Part of AdaClass's weight that goes by size")
    pull: float = Field(default=0.01, gt=0, le=100, description="FedProx's mu and FedDyn's alpha")
    farms: int = Field(default=3, ge=1, le=MAX_FARMS, description="The run starts when this many farms have joined")
    seed: int = Field(default=0, ge=0, lt=2**32, description="Seeds the partition, the sampling and the training")
    classes: tuple[ClassName, ...] = Field(
        default=(), max_length=MAX_CLASSES, description="Learn only these classes, not all that the farms hold"
    )
    aliases: dict[ClassName, ClassName] = Field(
        default={}, max_length=4 * MAX_CLASSES, description="Other names for classes, each with the class that it means"
    )
    focus: tuple[ClassName, ...] = Field(
        default=(), max_length=MAX_CLASSES, description="Also report the mean recall over these classes"
    )
    held_out: float = Field(default=0.1, gt=0, le=0.5, description="Share of photos that farms keep back for scoring")
    sure_above: float = Field(
        default=SURE_ABOVE, ge=0, le=1, description="Calibrated confidence from which a familiar photo's answer is sure"
    )
    start_from: Path | None = Field(default=None, exclude=True, description="Last season's run or model, to build on")

    target: Heading | None = Field(default=None, description="The column to predict, which makes it a run on tables")
    task: Literal["auto", "number", "class"] = Field(
        default="auto", description="What the target is; auto takes words, or 0 and 1, for classes"
    )
    columns: tuple[Heading, ...] = Field(default=(), description="Learn only from these columns")
    exclude: tuple[Heading, ...] = Field(default=(), description="Never learn from these columns")
    categories: tuple[Heading, ...] = Field(
        default=(), description="Columns that hold categories, even as numbers or on one farm alone"
    )
    hold_out_by: tuple[Heading, ...] = Field(
        default=(), description="Rows alike in these columns are held out together"
    )
    network: bool = Field(default=False, description="Train a small neural network on top of a table's linear model")

    backbone: BackboneName = Field(default="efficientnet_b0", description="Any convolutional network of timm's")
    pretrained: bool = Field(default=True, description="Start from the backbone's published weights")
    weights: Path | None = Field(
        default=None, exclude=True, description="The backbone's safetensors file, in place of the model hub"
    )
    mobilevit: bool = Field(default=True, description="Put the MobileViT block after the backbone")
    cbam: bool = Field(default=True, description="Put channel and spatial attention after that")
    esa: bool = Field(default=True, description="Put dilated spatial attention last")
    image_size: int = Field(
        default=IMAGE_SIZE, ge=SMALLEST_IMAGE, le=LARGEST_IMAGE, description="Photos are resized to this square"
    )
    enhance: bool = Field(default=False, description="Apply CLAHE, gamma and denoising to every photo")
    flips: bool = Field(default=True, description="A flipped photo is of the same class")
    views: int = Field(default=1, ge=1, le=4, description="Flips of a photo whose features are averaged")

    solve: bool = Field(default=True, description="Fit the read-out, before and after the rounds")
    penalty: float = Field(
        default=1500, ge=0, description="On the squared weights; with 0, a table's is cross-validated"
    )

    rounds: int = Field(default=6, ge=0, le=1000, description="Rounds of local training")
    epochs: int = Field(default=1, ge=1, le=100, description="Passes over a farm's photos in each round")
    layers: Literal["head", "upper", "all"] = Field(
        default="upper", description="Train the classifier, all above a cached trunk, or all on augmented photos"
    )
    optimiser: Literal["adamw", "sgd"] = Field(default="adamw", description="What takes a farm's training steps")
    batch_size: int = Field(default=16, ge=1, le=256, description="Photos in one training step")
    learning_rate: float = Field(
        default=0.0025, gt=0, le=1, description="The peak rate, which cosine lowers for over 1,000 photos"
    )
    schedule: Literal["cosine", "step"] = Field(default="cosine", description="How the rate falls over the rounds")
    balance: Literal["logit-adjustment", "class-weights", "sampling", "none"] = Field(
        default="logit-adjustment", description="How training allows for a farm's mix of classes"
    )
    batch_norm: Literal["averaged", "local", "re-estimated"] = Field(
        default="averaged", description="What becomes of the farms' batch-norm statistics"
    )
    uploads: Literal["rounded", "8-bit"] = Field(
        default="rounded", description="Round updates and carry the error over, or send plain 8-bit numbers"
    )
    rounding: float = Field(
        default=2, ge=0, le=4, description="Step to which updates are rounded, in standard deviations; 0 is exact"
    )
    stop_at: float | None = Field(default=None, gt=0, le=1, description="End the rounds at this held-out accuracy")
    plateau: int | None = Field(default=None, ge=1, description="End the rounds after this many without a better score")

    privacy: Literal["masked", "trusted-server"] = Field(
        default="masked", description="Whether the server gets only sums, or each farm's own messages"
    )
    epsilon: float | None = Field(
        default=None, ge=0.1, le=100, description="The differential privacy that the run spends, for one example"
    )
    delta: float = Field(default=1e-5, ge=1e-12, le=1e-3, description="The delta that goes with epsilon")
    combine: Literal["mean", "clip", "median", "trimmed-mean", "krum"] = Field(
        default="mean", description="How a trusted server combines updates; all but the mean also screen the solve"
    )
    hostile: float = Field(default=0.2, gt=0, lt=0.5, description="Share of farms that trimmed-mean and krum distrust")
    contributions: bool = Field(default=False, description="Value each farm's contribution, under a trusted server")
    favour: Path | None = Field(
        default=None, exclude=True, description="A record of rewards, whose helpful farms are drawn more often"
    )

    fraction: float = Field(default=1, gt=0, le=1, description="Share of the farms that train in each round")
    quorum: int | None = Field(
        default=None, ge=1, description="Fewest farms that the run goes on with; else a majority"
    )
    min_examples: int = Field(default=1, ge=1, description="Fewest photos or rows that a farm needs to take part")
    min_classes: int = Field(default=1, ge=1, description="Fewest classes that a farm needs to take part")
    patience: float = Field(default=180, gt=0, le=86400, description="Seconds that a solve waits for a silent farm")
    grace: float = Field(default=120, ge=0, description="Seconds that the finished model waits for absent farms")

    troubles: tuple[Trouble, ...] = Field(default=(), description="What is wrong with chosen farms, in a simulation")

    @model_validator(mode="before")
    @classmethod
    def _fill_from_recipe(cls, keys: object) -> object:
        if not isinstance(keys, dict):
            return keys
        lowered = {
            key: value.lower()
            for key, value in keys.items()
            if isinstance(value, str) and key not in (*FILE_KEYS, "target")
        }
        recipe = lowered.get("recipe", "quick" if keys.get("epsilon") else "default")
        implied: dict[str, Any] = {}
        if keys.get("target"):
            implied |= TABLES | (TABLE_NETWORKS if str(keys.get("network")).lower() == "true" else {})
        implied |= {"learning_rate": SGD_RATE} if lowered.get("optimiser") == "sgd" else {}
        return {"recipe": recipe} | RECIPES.get(recipe, {}) | implied | keys | lowered

    @field_validator("strategy")
    @classmethod
    def _check_strategy(cls, name: str, info: ValidationInfo) -> str:
        """Only where the context lists the added ones: a stored run must open on a machine that lacks its strategy."""
        if info.context and name not in STRATEGY_NAMES and name not in info.context():
            raise ValueError(f"it must be one of {', '.join([*STRATEGY_NAMES, *info.context()])}")
        return name

    @property
    def blocks(self) -> tuple[Block, ...]:
        return tuple(block for block in get_args(Block) if getattr(self, block))

    @property
    def noun(self) -> str:
        return "row" if self.target else "photo"

    @property
    def is_masked(self) -> bool:
        return self.privacy == "masked"

    @property
    def noise_quorum(self) -> int:
        """Any this many farms add enough noise between them."""
        return self.quorum or min(max(self.farms // 2 + 1, 3), self.farms)

    @property
    def update_rounding(self) -> float:
        """Coarse rounding leaves mostly zeros, whose median is zero."""
        return self.rounding if self.combine == "mean" else min(self.rounding, 0.25)

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if not self.solve and not self.rounds:
            raise ValueError("with no solve and no rounds, nothing would be learnt")
        if self.quorum and self.quorum > self.farms:
            raise ValueError(f"a quorum of {self.quorum} is more than the {self.farms} farms")
        meant = {class_key(name) for alias, name in self.aliases.items() if class_key(alias) != class_key(name)}
        if both := [alias for alias in self.aliases if class_key(alias) in meant]:
            raise ValueError(f"'{both[0]}' is an alias, so no other alias can mean it")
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
        of_tables = self.columns or self.exclude or self.categories or self.hold_out_by or self.network
        of_photos = self.epsilon or self.start_from or not self.solve
        for_tables = {
            "a table's run cannot use epsilon, start_from or the paper recipe": of_photos,
            "a table's run has rounds if, and only if, network = true": bool(self.rounds) != self.network,
            "a table's network trains all its layers": self.layers != "all",
        }
        for_photos = {
            "the keys for tables need a target": of_tables or self.task != "auto",
            "photos need a penalty above 0": not self.penalty,
        }
        if found := [why for why, applies in (for_tables if self.target else for_photos).items() if applies]:
            raise ValueError("; and ".join(found))
        return self

    @model_validator(mode="after")
    def _check_epsilon(self) -> Self:
        obstacles = {
            f"the {self.recipe} recipe's rounds cannot honour it, so use the quick recipe": self.rounds,
            "the plan must list its classes, since the farms keep theirs secret": len(self.classes) < 2,
            "privacy must be masked, since each farm adds only a part of the noise": not self.is_masked,
            "a run cannot use start_from, which needs the farms' classes": self.start_from,
            "min_examples and min_classes cannot be checked": max(self.min_examples, self.min_classes) > 1,
        }
        if self.epsilon and (found := [why for why, applies in obstacles.items() if applies]):
            raise ValueError(f"with epsilon, {'; and '.join(found)}")
        return self
