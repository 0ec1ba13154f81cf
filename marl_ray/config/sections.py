"""The small sections of a run's settings."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, JsonValue

from marl_ray.support.settings import Count, Number, Positive, Settings, Whole


def _check_play(value: object) -> object:
    value = value.strip().lower() if isinstance(value, str) else value
    is_chance = isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= 1
    if not is_chance and value not in ("auto", "greedy", "sampled"):
        raise ValueError("it should be auto, greedy, sampled, or an epsilon from 0 to 1")
    return value or "greedy"


class BatchSettings(Settings):
    envs: Annotated[Count, Field(le=65_536)] | None = None
    """Envs in a batch, shared among the workers. For a3c, the envs of each worker. The recipe sets the default."""
    length: Annotated[Count, Field(le=10_000)] | None = None
    """Steps that each env adds to a batch, which is also how far back gradients reach through memory."""


class EvaluationSettings(Settings):
    steps: Count | None = None
    """Evaluate every so many steps. By default a twentieth of `steps`, if the run has that budget."""
    seconds: Positive | None = None
    """Evaluate this often, but for a tenth of the time at most. By default 10, if the run has no budget of steps."""
    episodes: Annotated[Whole, Field(le=100_000)] | None = None
    """The most episodes in an evaluation: 256 on a batched env, else 32, or more in a rated game. 0 turns it off."""
    share: Positive | None = None
    """Evaluation's steps, at most, over training's. By default 0.125, unless one of the three above is set."""
    play: Annotated[Literal["auto", "greedy", "sampled"] | float, BeforeValidator(_check_play)] = "auto"
    """How the policy is scored and handed out: greedy, sampled, or an epsilon. auto takes the better of the two."""
    rated: bool | None = None
    """Score a game with two sides by a rating, as self-play does. By default, where returns sum to a constant."""

    @property
    def epsilon(self) -> float | None:
        """The chance of a random legal action in place of the likeliest, if that is how the policy plays."""
        return None if isinstance(self.play, str) else self.play

    @property
    def is_sized(self) -> bool:
        """Whether it says how much to play."""
        return any(it is not None for it in (self.steps, self.seconds, self.episodes))


class CheckpointSettings(Settings):
    seconds: Positive = 10.0
    """Time between checkpoints. It stretches so that they take 2% of one core at most."""
    steps: Count | None = None
    """Also save every so many steps."""
    keep: Annotated[Count, Field(ge=2)] = 3
    """How many of the latest checkpoints stay, beside the best."""


class StageSettings(Settings):
    env_kwargs: dict[str, JsonValue] = Field(default_factory=dict)
    """They lie over the run's."""
    until_score: Number | None = None
    """Move on once the mean score over a full `return_window` of this stage's training episodes reaches this."""
    until_steps: Count | None = None
    """Move on at this many steps from the run's start. With `until_score`, whichever comes first."""
