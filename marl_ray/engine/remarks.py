"""What a worker sees in its rollouts that the user should hear of."""

from typing import Any

import numpy as np

from marl_ray.config.plan import Plan
from marl_ray.data.episodes import Episodes, join_episodes
from marl_ray.data.image_coding import LEVELS
from marl_ray.data.status import has_future
from marl_ray.engine.feeds.images import Shrunk, restore
from marl_ray.envs.base import BatchedEnv
from marl_ray.envs.scales import repeated_reward, repeated_reward_remark, zero_sum, zero_sum_remark


class Remarks:
    def __init__(self, plan: Plan) -> None:
        self._spec = plan.spec
        self._score = plan.config.score.lower()
        summed = self._score in ("sum", "mean") and not plan.config.self_play
        self._episodes: Episodes | None = join_episodes(plan.spec, []) if summed else None
        codings = enumerate(plan.replay.codings if plan.replay else ())
        self._grids = {(group, name): it.grid for group, own in codings for name, it in own.items() if it.grid}
        self._said, self._new = set[str](), list[str]()

    def see(self, env: BatchedEnv, episodes: Episodes) -> None:
        found = list(env.notices)
        if self._episodes is not None and len(episodes.lengths):
            seen = join_episodes(self._spec, [self._episodes, episodes])
            self._episodes = Episodes(seen.returns[seen.returns.any(1)], seen.lengths[seen.returns.any(1)], {})
            repeated, cancelled = repeated_reward(self._episodes), zero_sum(self._episodes)
            if repeated and self._score == "sum" and not env.divides_reward:
                found.append(repeated_reward_remark(self._spec))
            found += [zero_sum_remark(self._spec)] * bool(cancelled)
            if repeated is not None and cancelled is not None:
                self._episodes = None
        self._new += [text for text in found if text not in self._said]
        self._said.update(found)

    def see_payload(self, payload: Any) -> None:
        """Images that did not travel as the replay's bytes are about to be rounded to them."""
        for (group, name), grid in self._grids.items():
            step = payload.steps.groups[group]
            sent = step.observations[name]
            if isinstance(sent, Shrunk) and np.allclose(sent.grid, grid):
                continue
            if grid.to_bytes(restore(payload).steps.groups[group].observations[name][has_future(step.status)]) is None:
                self._grids = {}
                self._new.append(
                    f"the replay holds the images of the group {self._spec.groups[group].name!r} as bytes, because the "
                    f"first ones lost nothing by it. Later ones are being rounded to steps of {grid.step:.3g} from "
                    f"{grid.low:g} to {grid.low + LEVELS * grid.step:g}. To keep them whole, resume with "
                    "--set algorithm.compact_images=false."
                )

    def take(self) -> tuple[str, ...]:
        new, self._new = self._new, []
        return tuple(new)
