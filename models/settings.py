"""The `train` section of the config, and each method's defaults. Imports neither NumPy nor torch."""

import re
from dataclasses import dataclass, field, fields, replace
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool, field_validator

from acp_retrieval.errors import DataError, did_you_mean

PairLoss = Literal["ranking", "infonce"]
Count = Annotated[int, Field(ge=1)]
Weight = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Width = Annotated[int, Field(ge=1, le=8192)]
# A config's values arrive as text, and each takes the first of these types that it fits.
Scalar = Annotated[StrictBool | int | float | bool | str, Field(union_mode="left_to_right")]

USUAL_LOGIT_SCALE = 100  # CLIP's


class TrainSettings(BaseModel):
    """What a user may set. A hyperparameter left unset takes the method's value in `recipe`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    method: str = "acp-plus"
    seed: int = Field(0, ge=0, lt=2**32)
    text_keels: Count | None = None
    visual_keels: Count | None = None
    max_items: int = Field(100_000, ge=2)

    embedding_size: Width | None = None
    hidden_layers: Annotated[tuple[Width, ...], Field(max_length=8)] | None = None
    steps: Annotated[int, Field(ge=0)] | None = None
    batch_size: Annotated[int, Field(ge=2, le=8192)] | None = None
    learning_rate: Positive | None = None
    weight_decay: Weight | None = None
    pair_loss: PairLoss | None = None
    margin: Positive | None = None
    pair_temperature: Positive | None = None
    temperature: Positive | None = None
    lambda_s: Weight | None = None
    lambda_t: Weight | None = None
    lambda_mi: Weight | None = None
    lambda_domain: Weight | None = None
    closed_form_start: bool | None = None
    hubness: Weight | None = None
    keel_hubness: Weight | None = None
    keel_hubness_temperature: Positive | None = None
    gate: bool | None = None
    feedback: Weight | None = None
    options: dict[str, Scalar | list[Scalar]] | None = None

    @field_validator("method")
    @classmethod
    def _known(cls, method: str) -> str:
        names = methods(aligned=True)
        if method not in names and not is_import_path(method):
            raise ValueError(
                f"`{method}` is not known.{did_you_mean(method, names)} Choose from {', '.join(names)}, "
                "or name your own as `module:function` or `file.py:function`."
            )
        return method

    @field_validator("hidden_layers", mode="before")
    @classmethod
    def _listed(cls, widths: Any) -> Any:
        if isinstance(widths, str) and not widths.isdigit():
            raise ValueError(f"write a list of widths, such as [1024, 512], or [] for none, not `{widths}`.")
        return [widths] if isinstance(widths, str | int) else widths


def is_import_path(method: str) -> bool:
    return re.fullmatch(r"(.+\.py|\w+(\.\w+)*):\w+", method) is not None


@dataclass(frozen=True)
class Recipe:
    """Every hyperparameter of one training run. docs/method.md explains each."""

    embedding_size: int | None = None  # None for the size that the start gives
    hidden_layers: tuple[int, ...] = ()
    steps: int = 200
    batch_size: int = 256
    learning_rate: float = 1e-2
    weight_decay: float = 0
    pair_loss: PairLoss = "ranking"
    margin: float = 0.3
    pair_temperature: float = 0.07
    temperature: float = 0.2
    lambda_s: float = 0
    lambda_t: float = 0
    lambda_mi: float = 0
    lambda_domain: float = 0
    closed_form_start: bool = False
    hubness: float = 0
    keel_hubness: float = 0
    keel_hubness_temperature: float = 0.1
    gate: bool = False
    feedback: float = 0
    options: dict[str, Any] = field(default_factory=dict)  # for a method of the user's own


_BASELINE = Recipe(learning_rate=3e-3, margin=0.4)
METHODS: dict[str, Recipe] = {
    "source-only": Recipe(),
    "coral": replace(_BASELINE, lambda_domain=5),
    "mmd": replace(_BASELINE, lambda_domain=1),
    "dann": replace(_BASELINE, lambda_domain=0.1),
    "acp": Recipe(lambda_s=25, lambda_t=80, lambda_mi=10),
    "acp-plus": Recipe(
        steps=30,
        learning_rate=5e-4,
        pair_loss="infonce",
        lambda_s=2,
        lambda_t=1,
        lambda_mi=0.1,
        closed_form_start=True,
        hubness=0.5,
        keel_hubness=0.15,
    ),
}
ABLATIONS: dict[str, dict[str, float | bool]] = {
    "L_s": {"lambda_s": 0},
    "L_t": {"lambda_t": 0},
    "mutual information": {"lambda_mi": 0},
    "keels": {"lambda_s": 0, "lambda_t": 0, "lambda_mi": 0, "keel_hubness": 0},
    "closed-form start": {"closed_form_start": False},
    "hubness correction": {"hubness": 0, "keel_hubness": 0},
    "gate": {"gate": False},
    "feedback": {"feedback": 0},
}


def methods(aligned: bool, logit_scale: float = USUAL_LOGIT_SCALE) -> dict[str, Recipe]:
    """Each method's defaults: for heads trained from scratch, or for an image-text model's `aligned` space.

    That space needs only a nudge. Whatever is measured in cosines, as the ranking loss and so the weights
    beside it are, is given in the model's own logits.
    """
    if not aligned:
        return METHODS
    logit = 1 / logit_scale
    nudge = Recipe(steps=30, learning_rate=0.02 * logit, margin=5 * logit, pair_temperature=logit)
    return {
        "zero-shot": Recipe(steps=0),
        "source-only": nudge,
        "coral": replace(nudge, lambda_domain=1000 * logit),
        "mmd": replace(nudge, lambda_domain=100 * logit),
        "dann": replace(nudge, lambda_domain=100 * logit),
        "acp": replace(nudge, lambda_s=500 * logit, lambda_t=2000 * logit, lambda_mi=200 * logit),
        "acp-plus": replace(
            nudge,
            pair_loss="infonce",
            lambda_s=0.3,
            lambda_t=3,
            lambda_mi=0.3,
            closed_form_start=True,
            hubness=0.25,
            keel_hubness=0.05,
            keel_hubness_temperature=1.3 * logit,
            gate=True,
            feedback=2,
        ),
    }


def recipe(settings: TrainSettings, aligned: bool, logit_scale: float = USUAL_LOGIT_SCALE) -> Recipe:
    """The method's defaults, overridden by whatever `settings` sets. A user's own method has `acp`'s."""
    defaults = methods(aligned, logit_scale).get(
        "acp" if is_import_path(settings.method) else settings.method
    )
    if defaults is None:
        raise DataError(
            f"`train.method: {settings.method}` needs an image-text model. Choose one, or another method."
        )
    chosen = settings.model_dump(include={each.name for each in fields(Recipe)}, exclude_none=True)
    if defaults.closed_form_start and settings.closed_form_start is False and not aligned:
        # A short, gentle fine-tuning would leave random heads almost untrained.
        defaults = replace(defaults, steps=Recipe.steps, learning_rate=Recipe.learning_rate)
    return replace(defaults, **chosen)


def comparison(settings: TrainSettings, aligned: bool) -> dict[str, TrainSettings]:
    """The rows of `acp compare` by name: every method, the user's own, then `acp-plus` without each part.

    `settings` apply to every row, but never switch on a part that a row's method goes without.
    """
    rows = {}
    for method, defaults in methods(aligned).items():
        absent = {key: None for part in ABLATIONS.values() for key in part if not getattr(defaults, key)}
        rows[method] = settings.model_copy(update={"method": method, "options": None, **absent})
    if is_import_path(settings.method):
        rows[settings.method] = settings
    return rows | {
        f"acp-plus without {part}": rows["acp-plus"].model_copy(update=off)
        for part, off in ABLATIONS.items()
        if any(getattr(methods(aligned)["acp-plus"], key) for key in off)
    }
