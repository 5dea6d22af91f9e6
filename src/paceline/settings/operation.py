"""The settings of where a run happens, and how it is saved and watched. They are no part of its identity."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from paceline.fields import Count, CountOrZero, NonNegative, Positive, PositiveShare, Settings

_ONE_OR_SEVERAL = BeforeValidator(lambda given: () if given is None else [given] if isinstance(given, str) else given)
Label = Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]


class Hardware(Settings):
    device: str = "auto"
    """auto, cpu, gpu, gpu:N or tpu; auto takes an accelerator if there is one."""
    gpu_memory_fraction: PositiveShare | None = None
    """The most of a GPU's memory to use; null leaves JAX's limit. It is taken only as needed."""
    deterministic: bool = False
    """Have a GPU use only kernels that give the same bits every time, as a CPU's always do."""
    env_workers: CountOrZero | Literal["auto"] = "auto"
    """Processes that step a host env's copies; 0 steps them in this one. auto times the env and takes the faster."""
    stream_data: bool | Literal["auto"] = "auto"
    """Keep the dataset on the host and send batches ahead; auto does so if it needs over half the device's memory."""

    @field_validator("device")
    @classmethod
    def _known_device(cls, device: str) -> str:
        platform, colon, index = device.partition(":")
        if device != "auto" and not (platform in ("cpu", "gpu", "tpu") and (index.isdecimal() or not colon)):
            raise ValueError("should be auto, cpu, gpu, gpu:N or tpu")
        return device

    def unused(self) -> dict[str, str]:
        idle = ["gpu_memory_fraction"] if self.device.startswith(("cpu", "tpu")) else []
        return super().unused() | dict.fromkeys(idle, f"device={self.device}")


class Saving(Settings):
    checkpoint_every: NonNegative | None = None
    """Seconds between checkpoints; null is 60, or longer if that keeps saving under 2% of the time."""
    max_seconds: Positive | None = None
    """Save and stop after this long, evaluation included; null for no limit. `resume` does not inherit it."""
    keep_evaluations: bool = False
    """Keep the policies and the learner of every evaluation, in evaluations/STEP."""


class Tracking(Settings):
    track: Annotated[tuple[Literal["tensorboard", "wandb"], ...], _ONE_OR_SEVERAL] = ()
    """Where metrics go besides metrics.csv: tensorboard, wandb or [tensorboard,wandb]."""
    wandb_entity: Label | None = Field(None, alias="wandb.entity")
    """The W&B user or team; null leaves it to W&B's own settings."""
    wandb_project: Label | None = Field(None, alias="wandb.project")
    """The W&B project; null is WANDB_PROJECT, or else paceline."""
    wandb_group: Label | None = Field(None, alias="wandb.group")
    """The W&B group of this run's seeds; null is the folder's name."""
    wandb_name: Label | None = Field(None, alias="wandb.name")
    """Each seed's W&B run is NAME-seed-N; null is the folder's name."""
    wandb_tags: Annotated[tuple[Annotated[Label, Field(max_length=64)], ...], _ONE_OR_SEVERAL] = Field(
        (), alias="wandb.tags"
    )
    """W&B tags, such as [baseline,small]."""

    def unused(self) -> dict[str, str]:
        idle = [] if "wandb" in self.track else [key for key in self.names() if key.startswith("wandb.")]
        return super().unused() | dict.fromkeys(idle, f"track=[{','.join(self.track)}]")


class Filming(Settings):
    video: Any = None
    video_skip: Count = 1
    """Env steps for each frame of a video."""
    video_steps: Count = 1_000
    """The most env steps that a video shows."""

    def unused(self) -> dict[str, str]:
        return super().unused() | dict.fromkeys([] if self.video else ["video_skip", "video_steps"], "video=null")


class Operation(Hardware, Filming, Tracking, Saving):
    video: Literal["gif", "mp4"] | None = None
    """Film the first seed's first episode at each evaluation, into videos/ and the trackers: gif or mp4."""
