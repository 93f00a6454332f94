"""Every setting, declared once for the command line, TOML files and Python keywords.

This module is imported by `ctrkit --help`, so it loads only the standard library.
Each setting is described in cli/settings.toml.
"""

import json
import re
import tomllib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from os import PathLike
from typing import Annotated, Any, Literal, get_args, get_origin

from ctrkit.errors import SettingsError

Names = tuple[str, ...]
Sizes = tuple[int, ...]
Precision = Literal["fp32", "bf16"]


@dataclass(frozen=True)
class Bounds:
    """The limits of a number, as in `pydantic.Field`, which is slow to import."""

    ge: float | None = None
    gt: float | None = None
    le: float | None = None
    lt: float | None = None


Count = Annotated[int, Bounds(ge=1)]
Rate = Annotated[float, Bounds(ge=0, lt=1)]
Share = Annotated[float, Bounds(gt=0, le=1)]
Positive = Annotated[float, Bounds(gt=0)]
NonNegative = Annotated[float, Bounds(ge=0)]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What to train and how. Where the default is None, the preset decides from the data."""

    label: str | None = None
    positive: str | None = None
    weight: str | None = None
    impressions: str | None = None
    time: str | None = None
    group: str | None = None
    position: str | None = None
    categorical: Names = ()
    numeric: Names = ()
    lists: Names = ()
    weighted_lists: Names = ()
    vectors: Names = ()
    timestamps: Names = ()
    ignore: Names = ()
    shared: Names = ()
    histories: Names = ()
    history_length: Annotated[int, Bounds(ge=1, le=1024)] | None = None
    crosses: Names = ()
    time_format: str | None = None
    encoding: str = "utf-8"
    sql: str | None = None
    label_delay: str | None = None
    negative_rate: Share = 1.0
    valid_negative_rate: Share | None = None
    sample_negatives: Share = 1.0
    min_count: Count | None = None
    hash_buckets: Annotated[int, Bounds(ge=1, le=2**30)] | None = None

    number_bins: Annotated[int, Bounds(ge=0, le=256)] | None = None
    statistics: bool | None = None
    combinations: Names | None = None

    model: str | None = None
    preset: Literal["plain", "auto", "best"] = "auto"
    embedding_dim: Annotated[int, Bounds(ge=1, le=256)] | None = None
    initial_deviation: Positive | None = None
    damping: Share | None = None
    hidden: Sizes | None = None
    activation: Literal["relu", "gelu", "silu", "tanh", "sigmoid", "prelu", "dice"] = "relu"
    batch_norm: bool | None = None
    dropout: Rate | None = None

    epochs: Count | None = None
    batch_size: Count | None = None
    learning_rate: Positive | None = None
    penalty: NonNegative | None = None
    first_order_optimizer: Literal["adam", "ftrl"] = "adam"
    ftrl_alpha: Positive = 0.1
    l1: NonNegative = 0.0
    unknown_prior: Positive | None = None
    averaging: NonNegative | None = None
    members: Annotated[int, Bounds(ge=1, le=256)] | None = None
    penalty_step: Positive | None = None
    early_stopping: bool = True
    calibrate: bool = False
    stop_on: Literal["logloss", "auc"] = "logloss"
    patience: Count | None = None
    validations: Count | None = None

    seed: Annotated[int, Bounds(ge=0, lt=2**63)] = 0
    device: str | None = None
    threads: Count | None = None
    precision: Precision | None = None
    cache_dir: str | None = None

    # Model-specific settings. Users give them beside the others, not nested.
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def labels(self) -> list[str]:
        return [name.strip() for name in (self.label or "").split(",") if name.strip()]

    @property
    def kept_negatives(self) -> float:
        """The share of all non-clicks that reaches training."""
        return self.negative_rate * self.sample_negatives

    def flat(self) -> dict[str, Any]:
        """Return the settings that are set, with the model-specific ones at the top level."""
        values = asdict(self)
        options = values.pop("options")
        return {name: value for name, value in values.items() if value is not None} | options


@dataclass(frozen=True, kw_only=True)
class Plan(Settings):
    """Settings after a preset has filled in every one that training reads."""

    model: str
    min_count: int
    number_bins: int
    statistics: bool
    combinations: Names
    embedding_dim: int
    initial_deviation: float
    damping: float
    hidden: Sizes
    batch_norm: bool
    dropout: float
    epochs: int
    batch_size: int
    learning_rate: float
    penalty: float
    unknown_prior: float
    averaging: float
    members: int
    penalty_step: float
    patience: int
    validations: int
    precision: Precision

    def __post_init__(self) -> None:
        if unset := [name for name in Plan.__annotations__ if getattr(self, name) is None]:
            raise ValueError(f"the plan has no value for {', '.join(unset)}")

    @classmethod
    def of(cls, settings: Settings, **choices: Any) -> "Plan":
        """Return `settings` with each None replaced by the choice of the same name."""
        given = {name: value for name, value in vars(settings).items() if value is not None}
        return cls(**choices | given)

    def state(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_state(cls, saved: Mapping[str, Any]) -> "Plan":
        """Validate what `state` returned, after a trip through JSON. Raises ValueError."""
        values = {name: value for name, value in saved.items() if value is not None}
        options = values.pop("options", {})
        known = _pop_declared(values)
        if values or not isinstance(options, Mapping):
            raise ValueError(f"unknown settings: {', '.join(values) or options}")
        return cls.of(Settings(**known, options=_with_tuples(options)), **_OPTIONAL_IN_FILES)


# A model file may lack these settings, none of which scoring reads but `damping`.
_OPTIONAL_IN_FILES = {
    "number_bins": 0,
    "statistics": False,
    "combinations": (),
    "initial_deviation": 0.02,
    "damping": 1.0,
    "penalty": 0.0,
    "unknown_prior": 0.25,
    "averaging": 0.0,
    "penalty_step": 1.0,
    "precision": "fp32",
}
DECLARED = [setting for setting in fields(Settings) if setting.name != "options"]
# The settings that change how columns are read.
READING = (
    "label",
    "positive",
    "weight",
    "impressions",
    "time",
    "group",
    "position",
    "categorical",
    "numeric",
    "lists",
    "weighted_lists",
    "vectors",
    "shared",
    "histories",
    "timestamps",
    "ignore",
    "time_format",
    "sql",
    "encoding",
    "cache_dir",
)
# The settings that an incremental update accepts.
UPDATING = (
    "positive",
    "encoding",
    "label_delay",
    "negative_rate",
    "sample_negatives",
    "min_count",
    "epochs",
    "batch_size",
    "learning_rate",
    "seed",
    "device",
    "threads",
    "precision",
    "cache_dir",
)
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def make_settings(given: Mapping[str, Any], config: str | PathLike[str] | None = None) -> Settings:
    """Validate `given`, which overrides the TOML file `config`. Unknown names go to the model."""
    values = _read_config(config) if config else {}
    values |= {name: value for name, value in given.items() if value is not None}
    if isinstance(values.get("label"), list | tuple):
        values["label"] = ",".join(map(str, values["label"]))
    known = _pop_declared(values)
    settings = Settings(**known, options=values)
    if settings.impressions and settings.positive is not None:
        raise SettingsError("with --impressions the label counts clicks, so it takes no --positive")
    if settings.l1 and settings.first_order_optimizer != "ftrl":
        raise SettingsError("l1 needs --first-order-optimizer ftrl")
    if settings.label_delay:
        duration("label_delay", settings.label_delay)
    return settings


def duration(name: str, value: str | float) -> float:
    """Return the seconds in a duration such as 90s or 2h."""
    if not (match := re.fullmatch(r"(\d+\.?\d*) *([smhd]?)", str(value).strip())):
        raise SettingsError(f"{name}: give a time such as 90s, 10m, 2h or 1d, not {value!r}")
    return float(match[1]) * _SECONDS[match[2]]


def checked(name: str, value: Any, kind: Any, bounds: Mapping[str, Any] | None = None) -> Any:
    """Return `value` as a `kind`. A tuple may be given as one item or as comma-separated text."""
    from pydantic import ConfigDict, Field, PositiveInt, TypeAdapter, ValidationError

    if isinstance(value, PathLike):
        value = str(value)
    kind = without_none(kind)
    if get_origin(kind) is Annotated and isinstance(get_args(kind)[1], Bounds):
        kind, bounds = get_args(kind)[0], asdict(get_args(kind)[1])
    if kind is str and isinstance(value, bool):
        value = str(value)
    if get_origin(kind) is tuple and isinstance(value, str | int):
        value = [item.strip() for item in str(value).split(",") if item.strip()]
    if kind == Sizes:
        kind = tuple[PositiveInt, ...]
    limits = {key: limit for key, limit in (bounds or {}).items() if limit is not None}
    config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)
    try:
        return TypeAdapter(Annotated[kind, Field(**limits)], config=config).validate_python(value)
    except ValidationError as error:
        raise SettingsError(f"{name}: {error.errors()[0]['msg']}, not {value!r}") from None


def without_none(kind: Any) -> Any:
    return get_args(kind)[0] if type(None) in get_args(kind) else kind


def as_toml(values: Mapping[str, Any]) -> str:
    # JSON's strings, numbers, booleans and arrays are also TOML's.
    given = {name: value for name, value in values.items() if value is not None}
    return "".join(f"{k} = {json.dumps(v, ensure_ascii=False)}\n" for k, v in given.items())


def _pop_declared(values: dict[str, Any]) -> dict[str, Any]:
    """Remove the declared settings from `values`, and return them validated."""
    present = [setting for setting in DECLARED if setting.name in values]
    return {s.name: checked(s.name, values.pop(s.name), s.type) for s in present}


def _with_tuples(value: Any) -> Any:
    """Restore the tuples that JSON turned into lists."""
    if isinstance(value, Mapping):
        return {name: _with_tuples(item) for name, item in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value


def _read_config(path: str | PathLike[str]) -> dict[str, Any]:
    try:
        with open(path, encoding="utf-8-sig") as file:
            values = tomllib.loads(file.read())
    except (OSError, ValueError) as error:
        raise SettingsError(f"cannot read the settings in {path}: {error}") from None
    return {name.replace("-", "_"): value for name, value in values.items()}
