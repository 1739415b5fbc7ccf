"""Settings: YAML and `--set` overrides, parsed once into typed values."""

import json
from collections.abc import Iterable, Mapping
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)
from ruamel.yaml import YAML, YAMLError

from ml2p.errors import InputError


def _as_list(value: Any) -> Any:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",")]
    return value if isinstance(value, list | tuple) else [value]


OneOrMore = BeforeValidator(_as_list)
PathText = Annotated[str, BeforeValidator(lambda v: str(v) if isinstance(v, PathLike) else v)]
Activation = Literal[
    "sigmoid", "elu", "exponential", "hard_sigmoid", "linear", "relu", "selu", "softmax",
    "softplus", "softsign", "tanh",
]  # fmt: skip


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
    )


class DataSettings(Section):
    responses: PathText = "data/responses"
    """The pipeline's responses: a file or folder under the workspace's `data/`."""
    q_matrix: PathText = "data/q_matrices/default.csv"
    """The pipeline's Q-matrix, under the workspace's `data/`."""
    person: str | None = None
    """The column of person ids, if it does not have a usual name."""
    item: str | None = None
    """In long data, the column of item names."""
    response: str | None = None
    """In long data, the column of answers."""
    time: str | None = None
    """The column that orders a person's attempts at an item."""
    occasion: str | None = None
    """A column that tells a person's sittings apart. Each sitting becomes its own row."""
    weight: str | None = None
    """A column of sampling weights. Only their ratios matter."""
    group: str | None = None
    """A column of groups, which `evaluate` compares and tests for item bias."""
    missing: Annotated[tuple[str, ...], OneOrMore] = ()
    """Extra codes for "not answered", such as `[9, -99]`."""
    repeats: Literal["auto", "first", "last"] = "auto"
    """Which of conflicting answers counts. `auto`: the first by time, and an error where time
    does not settle it. `first`, `last`: by time, then by file order."""

    @field_validator("missing")
    @classmethod
    def _not_an_answer(cls, codes: tuple[str, ...]) -> tuple[str, ...]:
        if {"0", "1", "0.0", "1.0"} & set(codes):
            raise ValueError("0 and 1 are answers, and cannot also mean missing")
        return codes


class ModelSettings(Section):
    encoder: Literal["tied", "mlp"] = "tied"
    """`tied` solves for each posterior from the decoder. `mlp` is the paper's network."""
    family: Literal["2pl", "1pl", "3pl", "graded"] = "2pl"
    """`1pl` fixes the discriminations at the Q-matrix. `3pl` adds guessing. `graded` takes
    scores from 0 to 20."""
    prior_mean: Annotated[tuple[Annotated[float, Field(ge=-5, le=5)], ...], OneOrMore] = (0.0,)
    """The skills' mean, within 5 of zero: one number, or one a skill in the Q-matrix's order."""
    hidden: Annotated[tuple[PositiveInt, ...], OneOrMore] | None = None
    """For `mlp`: the hidden layers' sizes. By default the paper's for that many skills."""
    activations: Annotated[tuple[Activation, ...], OneOrMore] = ("sigmoid",)
    """For `mlp`: one activation, or one a hidden layer."""
    kl_weight: NonNegativeFloat = 1.0
    """For `mlp`: the weight of the KL term in the loss."""

    @model_validator(mode="after")
    def _an_activation_a_layer(self) -> Self:
        if len(self.activations) not in (1, 2 if self.hidden is None else len(self.hidden)):
            raise ValueError("give one activation, or one for each hidden layer")
        return self


class CovarianceSettings(Section):
    method: Literal["learned", "known", "pearson", "independent"] = "learned"
    """Where the skills' covariance comes from."""
    file: PathText | None = None
    """For `known`: a table like `correlation.csv`."""

    @model_validator(mode="after")
    def _file_goes_with_known(self) -> Self:
        if (self.method == "known") != (self.file is not None):
            raise ValueError("covariance.method=known and covariance.file go together")
        return self


class TrainSettings(Section):
    workers: Literal["auto"] | PositiveInt = "auto"
    """Ray workers in the pipeline. `auto` goes by the amount of data and the cores or GPUs."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` takes a GPU if there is one."""
    max_passes: PositiveInt = 200
    """Passes of `tied`, or rounds of `mlp`, after which a fit stops as not converged."""
    learning_rate: PositiveFloat = 0.003
    """For `mlp`: Adam's first rate."""
    batch_size: PositiveInt = 256
    """For `mlp`: persons a step, over all workers."""
    epochs: PositiveInt | None = None
    """For `mlp`: train so many epochs at a constant rate, and not until convergence."""
    warm_start: bool = False
    """Start from the champion's items, or from those of the model linked to."""
    recent_shards: PositiveInt | None = None
    """Train on only so many response files: the last ones by name."""
    checkpoint_seconds: PositiveFloat = 60
    """The time between the pipeline's checkpoints."""


class EvaluationSettings(Section):
    holdout: float = Field(default=0.1, gt=0, le=0.5)
    """The fraction of persons that the pipeline keeps out of training, by a hash of their id."""


class PromotionSettings(Section):
    max_drifted: float = Field(default=0.1, ge=0, le=1)
    """The share of the items in common with the champion that may have drifted."""
    max_likelihood_z: PositiveFloat = 3.0
    """How many standard errors the held-out likelihood may lie below the champion's."""
    max_score_shift: PositiveFloat = 0.15
    """How far held-out persons' scores may move (RMS, in the worst skill)."""
    max_aberrant_rise: NonNegativeFloat = 0.005
    """How far the share of aberrant persons may rise above the champion's, beyond chance."""


class RegistrySettings(Section):
    name: str = Field(default="ml2p", pattern=r"^[\w.-]+$")
    """The registered model's name, and the MLflow experiment's."""


class Config(Section):
    seed: int = Field(default=0, ge=0, lt=2**31)
    """Fixes every random choice."""
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    covariance: CovarianceSettings = CovarianceSettings()
    train: TrainSettings = TrainSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    promotion: PromotionSettings = PromotionSettings()
    registry: RegistrySettings = RegistrySettings()

    @model_validator(mode="after")
    def _the_network_is_the_papers(self) -> Self:
        if self.model.encoder == "mlp" and (self.model.family == "graded" or self.data.weight):
            raise ValueError("graded items and data.weight need model.encoder=tied")
        return self

    def flat(self) -> dict[str, Any]:
        """Every setting by its dotted key."""
        return _flattened(self.model_dump(mode="json"))

    def described(self) -> str:
        """Every setting with its value and meaning."""
        lines = []
        for key, value in self.flat().items():
            section, _, name = key.rpartition(".")
            field = type(getattr(self, section) if section else self).model_fields[name]
            lines.append(
                f"{key} = {json.dumps(value)}\n    {' '.join(str(field.description).split())}"
            )
        return "\n".join(lines)


Settings = Config | Mapping[str, Any] | str | PathLike[str] | None


def configure(*layers: Settings) -> Config:
    """The defaults, overridden by each layer in turn: a YAML file, a mapping or a `Config`."""
    nested: dict[str, Any] = {}
    for key, value in (pair for layer in layers for pair in given(layer).items()):
        section, _, name = key.partition(".")
        if name and isinstance(nested.setdefault(section, {}), dict):
            nested[section][name] = value
        elif value is not None or section not in Config.model_fields:  # else an empty section
            nested[section] = value
    try:
        return Config.model_validate(nested)
    except ValidationError as error:
        raise InputError("\n".join(_explained(e) for e in error.errors())) from None


def assignments(texts: Iterable[str]) -> dict[str, Any]:
    """`KEY=VALUE` texts as a mapping. Values are YAML."""
    pairs = [text.partition("=") for text in texts]
    for key, equals, _ in pairs:
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, not {key!r}")
    return {key.strip(): _yaml(value.encode(), f"--set {key}") for key, _, value in pairs}


def given(layer: Settings) -> dict[str, Any]:
    """The settings that one layer names, by their dotted keys."""
    if isinstance(layer, Config):
        return layer.flat()
    if layer is None or isinstance(layer, Mapping):
        return _flattened(layer or {})
    file = Path(layer) if Path(layer).is_file() else files("ml2p.conf") / f"{layer}.yaml"
    if not file.is_file():
        raise InputError(f"{layer}: no such config file. The presets are ml2p-vae and published")
    return parsed(file.read_bytes(), str(layer))


def parsed(text: bytes, origin: str) -> dict[str, Any]:
    """The settings in a config file."""
    content = _yaml(text, origin) or {}
    if not isinstance(content, Mapping):
        raise InputError(f"{origin}: a config file holds `key: value` lines")
    return _flattened(content)


def _yaml(text: bytes, origin: str) -> Any:
    try:
        return YAML(typ="safe", pure=True).load(text)
    except YAMLError as error:
        raise InputError(f"{origin} is not valid YAML: {error}") from None


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        is_section = isinstance(value, Mapping)
        flat |= _flattened(value, f"{prefix}{key}.") if is_section else {f"{prefix}{key}": value}
    return flat


def _explained(error: Mapping[str, Any]) -> str:
    key = ".".join(map(str, error["loc"][:2]))
    if error["type"] == "extra_forbidden":
        known = Config().flat()
        near = [k for k in known if k.startswith(f"{error['loc'][0]}.")] or Config.model_fields
        return f"unknown setting {key}. Known: {', '.join(near)}"
    if error["type"] == "value_error":
        return f"{key}: {error['ctx']['error']}".removeprefix(": ")
    return f"{key}={error['input']!r}: {error['msg']}"
