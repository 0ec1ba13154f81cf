"""What a worker sees in its rollouts that the user should hear of."""

from collections.abc import Sequence

from marl_ray.data.episodes import Episodes, join_episodes
from marl_ray.data.spec import Spec
from marl_ray.envs.scales import repeated_reward, repeated_reward_note, zero_sum, zero_sum_note
from marl_ray.envs.stepper import Stepper

LONG_EPISODE = 5000


class Notices:
    def __init__(self, spec: Spec, score: str | None) -> None:
        self._spec, self._score = spec, score and score.lower()
        self._episodes = join_episodes(spec, []) if self._score in ("sum", "mean") else None  # until they have told
        self._said, self._new = set[str](), list[str]()

    def see(self, stepper: Stepper, episodes: Episodes, others: Sequence[str]) -> None:
        env, found = stepper.env, [*stepper.env.notices, *others]
        if stepper.in_first_episode.all() and stepper.ages.min() >= LONG_EPISODE and not env.spec.horizon:
            found.append(f"no episode has ended in {LONG_EPISODE:,} steps. If none does, give --max-episode-steps.")
        if self._episodes is not None and len(episodes.lengths):
            seen = join_episodes(self._spec, [self._episodes, episodes])
            self._episodes = Episodes(seen.returns[seen.returns.any(1)], seen.lengths[seen.returns.any(1)], {})
            repeated, cancelled = repeated_reward(self._episodes), zero_sum(self._episodes)
            if repeated and self._score == "sum" and not env.divides_reward:
                found.append(repeated_reward_note(self._spec))
            if cancelled:
                found.append(zero_sum_note(self._spec))
            if repeated is not None and cancelled is not None:
                self._episodes = None
        self._new += [text for text in found if text not in self._said]
        self._said.update(found)

    def take(self) -> tuple[str, ...]:
        new, self._new = self._new, []
        return tuple(new)
