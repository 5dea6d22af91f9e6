"""The keys and types of summary.json that paceline reads. Other keys are allowed, and are not checked."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, TypeAdapter, ValidationError, model_validator

Status = Literal["running", "stopped", "finished", "failed"]
Counter = Annotated[int, Field(ge=0, lt=2**63)]
Finite = Annotated[float, Field(allow_inf_nan=False)]
_JSON = TypeAdapter(JsonValue)


class _StrictModel(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True)


class _Seed(_StrictModel):
    seed: Counter
    status: Status
    episode_return: Finite | None = Field(alias="return")
    score: Finite | None = None
    env_steps: Counter
    updates: Counter


class _Settings(_StrictModel):
    algorithm: str
    env: str
    offline_updates: Counter = 0

    @model_validator(mode="before")
    @classmethod
    def _check_depth(cls, settings: Any) -> Any:
        """Reject values that are nested too deeply to format, which `JsonValue` does at 255 levels."""
        return _JSON.validate_python(settings)


class _Budget(_StrictModel):
    steps: Counter


class _Change(_StrictModel):
    step: Counter
    sources: dict[str, str | None]
    versions: dict[str, str]
    unverified: list[str]


class ReportSummary(_StrictModel):
    """The part that `report` reads."""

    status: Status
    seeds: Annotated[list[_Seed], Field(min_length=1)]
    evaluated_at: Counter
    sources: dict[str, str | None]
    changes: list[_Change] = []
    settings: _Settings
    added_defaults: list[str] = []
    chosen: list[str] = []
    timeline: Annotated[list[Annotated[list[Finite], Field(min_length=2, max_length=2)]], Field(min_length=1)]

    @model_validator(mode="after")
    def _check_score_keys(self) -> Self:
        if len({"score" in seed.model_fields_set for seed in self.seeds}) > 1:
            raise ValueError("only some of its seeds have a score")
        return self


class Summary(ReportSummary):
    """All that any command reads."""

    id: str
    algorithm: str
    env: str
    score: Finite | None
    compile_seconds: Finite
    train_seconds: Finite
    diverged: list[Counter] = []
    budgets: Annotated[list[_Budget], Field(min_length=1)]
    files: dict[str, str]
    versions: dict[str, str]

    @model_validator(mode="after")
    def _check_seed_scores(self) -> Self:
        scores = [seed.score if "score" in seed.model_fields_set else seed.episode_return for seed in self.seeds]
        if self.score is not None and None in scores:
            raise ValueError("it has a score, and one of its seeds has none")
        return self


def find_problem(summary: dict[str, Any], for_report: bool) -> str | None:
    """Describe the first missing or mistyped key of `summary`; with `for_report`, of the part that a report reads."""
    try:
        (ReportSummary if for_report else Summary).model_validate(summary)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"][:3]))
        if problem["type"] == "missing":
            return f"the key {key} is missing"
        message = "Input should be a valid dictionary" if problem["type"] == "model_type" else problem["msg"]
        return f"{key} is invalid ({message})" if key else message.removeprefix("Value error, ")
    return None
