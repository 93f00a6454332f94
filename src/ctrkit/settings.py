"""Every setting, declared once for the command line, TOML files and Python keywords.

This module is imported by `ctrkit --help`, so it loads only the standard library.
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
    limits: tuple[tuple[str, float], ...]


Count = Annotated[int, Bounds((("ge", 1),))]
Rate = Annotated[float, Bounds((("ge", 0), ("lt", 1)))]


def _setting(default: Any, help: str, **bounds: float) -> Any:
    return field(default=default, metadata={"help": help, **bounds})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What to train and how. Where the default is None, the preset decides from the data."""

    label: str | None = _setting(
        None, "Column to predict, or several as A,B; by position if headerless."
    )
    positive: str | None = _setting(None, "The label's value for a click, if not 1, true or yes.")
    weight: str | None = _setting(None, "Column of row weights.")
    impressions: str | None = _setting(None, "Column of impressions; the label then counts clicks.")
    time: str | None = _setting(None, "Column of event times; the latest rows are held out.")
    group: str | None = _setting(None, "Column of request or session ids; found if unset.")
    position: str | None = _setting(None, "Column of slots; learned, then held fixed in scoring.")
    categorical: Names = _setting((), "Columns to read as categories.")
    numeric: Names = _setting((), "Columns to read as numbers.")
    lists: Names = _setting((), "Columns to read as lists of categories.")
    weighted_lists: Names = _setting((), "Columns to read as lists of item:weight.")
    vectors: Names = _setting((), "Columns to read as fixed-length vectors of numbers.")
    timestamps: Names = _setting((), "Columns to read as hour and weekday.")
    ignore: Names = _setting((), "Columns to leave out.")
    shared: Names = _setting((), "Columns that share a vocabulary, such as item+history,a+b.")
    histories: Names = _setting((), "Lists to attend to, each with its candidate: seen:item_id.")
    history_length: int | None = _setting(None, "Latest items kept of a history.", ge=1, le=1024)
    crosses: Names = _setting((), "Combinations of columns for the linear term, such as a*b,a*c.")
    time_format: str | None = _setting(None, "Of times not in ISO 8601, such as '%d/%m/%Y %H:%M'.")
    encoding: str = _setting("utf-8", "Encoding of text files.")
    label_delay: str | None = _setting(None, "Leave out the log's last stretch, such as 30m or 2d.")
    negative_rate: float = _setting(1.0, "Share of non-clicks that the log kept.", gt=0, le=1)
    valid_negative_rate: float | None = _setting(
        None, "The same of --valid; if unset, that rate or 1, by its click rate.", gt=0, le=1
    )
    sample_negatives: float = _setting(1.0, "Share of its non-clicks to learn from.", gt=0, le=1)
    min_count: int | None = _setting(None, "Rarer values share the unknown row.", ge=1)
    hash_buckets: int | None = _setting(
        None, "Hash each category column to this many rows.", ge=1, le=2**30
    )

    number_bins: int | None = _setting(
        None, "Ramps for each number; 0 for one weight.", ge=0, le=256
    )
    statistics: bool | None = _setting(None, "Add each value's count and click rate.")
    combinations: Names | None = _setting(None, "Add those of combinations, such as a*b,a*b*c.")

    model: str | None = _setting(
        None, "See `ctrkit models`; deepfm, or for several labels mmoe or esmm."
    )
    preset: Literal["plain", "auto", "best"] = _setting("auto", "How unset settings are chosen.")
    embedding_dim: int | None = _setting(None, "Size of each field's vector.", ge=1, le=256)
    initial_deviation: float | None = _setting(None, "Of the table's first vectors.", gt=0)
    damping: float | None = _setting(
        None, "Factor on the linear term, and twice on the pair term.", gt=0, le=1
    )
    hidden: Sizes | None = _setting(None, "Widths of the hidden layers.")
    activation: Literal["relu", "gelu", "silu", "tanh", "sigmoid", "prelu", "dice"] = _setting(
        "relu", "Activation of the hidden layers."
    )
    batch_norm: bool | None = _setting(None, "Normalise the hidden layers.")
    dropout: float | None = _setting(None, "Dropout rate of the hidden layers.", ge=0, lt=1)

    epochs: int | None = _setting(None, "Most passes over the data.", ge=1)
    batch_size: int | None = _setting(None, "Most rows in a step.", ge=1)
    learning_rate: float | None = _setting(None, "Rate before it starts to fall.", gt=0)
    penalty: float | None = _setting(None, "L2 penalty on the whole table.", ge=0)
    first_order_optimizer: Literal["adam", "ftrl"] = _setting("adam", "Of the linear term.")
    ftrl_alpha: float = _setting(0.1, "FTRL's rate.", gt=0)
    l1: float = _setting(0.0, "FTRL's L1 penalty, on the summed loss.", ge=0)
    unknown_prior: float | None = _setting(
        None, "A value seen n times trains the unknown row with odds of this to n.", gt=0
    )
    averaging: float | None = _setting(None, "Epochs over which weights are averaged.", ge=0)
    members: int | None = _setting(None, "Models whose logits are averaged.", ge=1, le=256)
    penalty_step: float | None = _setting(
        None, "Factor on each next member's penalty and prior, while that helps.", gt=0
    )
    early_stopping: bool = _setting(True, "Keep the weights that validated best.")
    calibrate: bool = _setting(False, "Fit a calibrator on the validation rows, and learn none.")
    stop_on: Literal["logloss", "auc"] = _setting("logloss", "What `best` means.")
    patience: int | None = _setting(None, "Validations without gain before stopping.", ge=1)
    validations: int | None = _setting(None, "Validations in each epoch.", ge=1)

    seed: int = _setting(0, "Seed of every random choice.", ge=0, lt=2**63)
    device: str | None = _setting(None, "cpu, cuda or cuda:N; a GPU if there is one.")
    threads: int | None = _setting(None, "Processor threads; all of them if unset.", ge=1)
    precision: Precision | None = _setting(
        None, "Of the hidden layers in training; bf16 if the device has it."
    )
    cache_dir: str | None = _setting(None, "Folder for the encoded copy of the data.")

    # What the chosen model alone understands; given beside the others, not nested.
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def labels(self) -> list[str]:
        return [name.strip() for name in (self.label or "").split(",") if name.strip()]

    @property
    def kept_negatives(self) -> float:
        """The share of all non-clicks that reaches training."""
        return self.negative_rate * self.sample_negatives

    def flat(self) -> dict[str, Any]:
        values = asdict(self)
        options = values.pop("options")
        return {name: value for name, value in values.items() if value is not None} | options

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "Settings":
        """The inverse of `asdict`, after JSON has turned the tuples into lists."""

        def restored(value: Any) -> Any:
            if isinstance(value, Mapping):
                return {name: restored(item) for name, item in value.items()}
            return tuple(map(restored, value)) if isinstance(value, list) else value

        return cls(**restored(saved))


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
        options = {name: tuple(v) if isinstance(v, list) else v for name, v in options.items()}
        return cls.of(Settings(**known, options=options), **_OPTIONAL_IN_FILES)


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
DECLARED = [setting for setting in fields(Settings) if setting.metadata]
# Those that change how columns are read.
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
    "encoding",
    "cache_dir",
)
# Those that an update may set for itself.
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
    """Check `given`, laid over the TOML file `config`. Names unknown here go to the model."""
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
    """In seconds."""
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
        kind, bounds = get_args(kind)[0], dict(get_args(kind)[1].limits)
    if kind is str and isinstance(value, bool):
        value = str(value)
    if get_origin(kind) is tuple and isinstance(value, str | int):
        value = [item.strip() for item in str(value).split(",") if item.strip()]
    if kind == Sizes:
        kind = tuple[PositiveInt, ...]
    limits = {key: limit for key, limit in (bounds or {}).items() if key != "help"}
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
    return {s.name: checked(s.name, values.pop(s.name), s.type, s.metadata) for s in present}


def _read_config(path: str | PathLike[str]) -> dict[str, Any]:
    try:
        with open(path, encoding="utf-8-sig") as file:
            values = tomllib.loads(file.read())
    except (OSError, ValueError) as error:
        raise SettingsError(f"cannot read the settings in {path}: {error}") from None
    return {name.replace("-", "_"): value for name, value in values.items()}
