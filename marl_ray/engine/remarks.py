"""What a worker sees in its first rollouts that the user should hear of."""

from marl_ray.config.plan import Plan
from marl_ray.data.episodes import Episodes, join_episodes
from marl_ray.data.trajectory import Step
from marl_ray.envs.base import BatchedEnv
from marl_ray.envs.scales import ImageWatch, repeated_reward, repeated_reward_remark

WATCHED_ROWS = 256  # of images, counted over all envs


class Remarks:
    def __init__(self, plan: Plan) -> None:
        self._spec, self._images, self._rows = plan.spec, ImageWatch(plan.spec, plan.config.model.image_bounds), 0
        self._episodes: Episodes | None = join_episodes(plan.spec, []) if plan.config.score == "sum" else None
        self._said, self._new = set[str](), list[str]()

    def see(self, env: BatchedEnv, steps: Step, episodes: Episodes) -> None:
        found = list(env.notices)
        if self._rows < WATCHED_ROWS:
            self._images.see(steps)
            self._rows += steps.status[1:].size
            found += self._images.remarks() if self._rows >= WATCHED_ROWS else ()
        if self._episodes is not None and len(episodes.lengths):
            seen = join_episodes(self._spec, [self._episodes, episodes])
            self._episodes = Episodes(seen.returns[seen.returns.any(1)], seen.lengths[seen.returns.any(1)], {})
            if (repeated := repeated_reward(self._episodes)) is not None:
                self._episodes = None
                found += [repeated_reward_remark(self._spec)] * (repeated and not env.divides_reward)
        self._new += [text for text in found if text not in self._said]
        self._said.update(found)

    def take(self) -> tuple[str, ...]:
        new, self._new = self._new, []
        return tuple(new)
