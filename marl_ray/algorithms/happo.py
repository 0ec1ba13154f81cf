"""HAPPO (Kuba et al. 2022). Agents take their PPO updates in turn, each allowing for what those before it changed.

    M = 1
    for each agent, in a fresh random order:
        take PPO's steps on the advantage M * A
        M = M * pi_after(a) / pi_before(a)

Each agent is a group of its own, unless `groups` joins some. Those then take their turn together.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from marl_ray.algorithms.base import averaged, follow, with_the_rest_as_one
from marl_ray.algorithms.minibatches import select
from marl_ray.algorithms.ppo import MAX_IMPORTANCE, ActorRows, CriticRows, Mappo, PpoSettings, decoupled
from marl_ray.config.model import ModelSettings
from marl_ray.data.spec import AgentId, Spec, Teams
from marl_ray.data.status import acts
from marl_ray.data.trajectory import Trajectory
from marl_ray.optim.acceleration import capturable
from marl_ray.optim.optimiser import Scalar
from marl_ray.support.errors import InputError

MOST_AGENTS = 32  # M is a product of as many ratios, and an update takes as many turns


class Happo(Mappo):
    self_play = False

    @classmethod
    def teams(cls, spec: Spec) -> Teams:
        return with_the_rest_as_one(spec)

    @classmethod
    def groups(cls, spec: Spec) -> Mapping[str, tuple[AgentId, ...]]:
        return {str(agent): (agent,) for group in spec.groups if len(group.agents) > 1 for agent in group.agents}

    @classmethod
    def check_model(cls, name: str, model: ModelSettings) -> None:
        if model.communication != "none":
            raise InputError(
                f"{name} updates one agent at a time, so it cannot teach messages. Try --algo mappo or mat."
            )

    @classmethod
    def check(cls, name: str, spec: Spec, settings: PpoSettings, batch_envs: int) -> None:
        super().check(name, spec, settings, batch_envs)
        if len(spec.teams) > 1:
            raise InputError(
                f"{name} needs one team with a common reward, but {spec.teams[0][0]!r} and {spec.teams[1][0]!r} are on "
                "different teams. Try --algo mappo."
            )
        if spec.fresh_ids or len(spec.agents) > MOST_AGENTS:
            found = "agents that come with fresh ids" if spec.fresh_ids else f"{len(spec.agents)} agents"
            raise InputError(
                f"{name} gives each of up to {MOST_AGENTS} fixed agents a network, but the env has {found}. Try "
                "--algo mappo."
            )

    def make_actor_optimiser(self) -> nn.Module:
        """One for each actor, or momentum would move an agent out of its turn."""
        settings = self.settings
        learning = {str(index): actor for index, actor in enumerate(self.policy.actors) if not actor.frozen}
        return nn.ModuleDict(
            {at: settings.make_optimiser(it, settings.actor_max_grad_norm) for at, it in learning.items()}
        )

    def update(self, batch: Trajectory, progress: float, generator: torch.Generator) -> dict[str, Tensor]:
        actor_rows, critic_rows, metrics = self.prepare(batch)
        factor, logged = torch.ones_like(actor_rows[0].advantages[..., :1]), []
        for index in torch.randperm(len(actor_rows), generator=generator).tolist():
            if not self.policy.actors[index].frozen:
                factor, own = self.turn(
                    index, actor_rows[index], factor, self.settings.shuffles(batch, generator), progress
                )
                logged.append(own)
        metrics |= self.critic_epochs(critic_rows, self.settings.shuffles(batch, generator), progress)
        return metrics | averaged(logged)

    @capturable
    def turn(
        self, index: int, given: ActorRows, factor: Tensor, orders: Tensor, progress: Scalar
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """One group's epochs. Takes and returns M [T, B, 1]."""
        before = self._log_probs(index, given)  # not those that were stored, which lag
        weighted = given._replace(advantages=factor * given.advantages)
        logged = [self._step(index, select(weighted, envs), progress) for envs in self.settings.split(orders)]
        moved = torch.where(acts(given.step.status), self._log_probs(index, given) - before, 0.0)
        return (factor * moved.sum(-1, keepdim=True).exp()).clamp(max=MAX_IMPORTANCE), averaged(logged)

    @capturable
    def critic_epochs(self, given: CriticRows, orders: Tensor, progress: Scalar) -> dict[str, Tensor]:
        logged = [self.critic_step(select(given, envs), progress) for envs in self.settings.split(orders)]
        self.renew_copies()
        return averaged(logged)

    def _step(self, index: int, given: ActorRows, progress: Scalar) -> dict[str, Tensor]:
        settings, actor = self.settings, self.policy.actors[index]
        with settings.precision(given.advantages.device):
            if self.proximal is not None:
                given = decoupled(given, given.unroll(self.proximal.actors[index]))
            run = given.unroll(actor)
            anchor = None if self.magnet is None else given.unroll(self.magnet.actors[index])
            loss, metrics = self.group_loss(given, run, anchor, progress)
            runs = [run if it is actor else None for it in self.policy.actors]
            auxiliary, logged = self.policy.auxiliary(runs, [given.step] * len(runs))
        optimiser = self.actor_optimiser[str(index)]
        logged["actor_grad_norm"] = optimiser.step(loss + auxiliary, settings.annealed(settings.actor_lr, progress))
        if self.proximal is not None:
            follow(self.proximal.actors[index], actor, 1 - settings.proximal_decay)
        return metrics | logged

    @torch.no_grad()
    def _log_probs(self, index: int, given: ActorRows) -> Tensor:
        return given.unroll(self.policy.actors[index]).distribution.log_prob(given.actions)
