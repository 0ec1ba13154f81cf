"""A3C (Mnih et al. 2016), by gradient push: workers compute this loss, and the learner applies its gradient.

    loss = -log pi(a) * A  -  entropy * H(pi)  +  value_weight * (V - (A + V))^2 / 2  +  a model's own losses

A is the generalised advantage, through which no gradient flows.
"""

import torch
from torch import Tensor, nn

from marl_ray.algorithms.advantages import ActorCriticSettings, AdvantageEstimator
from marl_ray.algorithms.base import GradientPush
from marl_ray.algorithms.defaults import a3c_defaults
from marl_ray.config.model import ModelSettings, Rnn
from marl_ray.data.spec import Spec
from marl_ray.data.status import acts
from marl_ray.data.traits import Task
from marl_ray.data.trajectory import Trajectory, rows
from marl_ray.maths.losses import masked_mean
from marl_ray.optim.acceleration import capturable
from marl_ray.optim.optimiser import Scalar
from marl_ray.support.settings import Count, NonNegative, Positive
from marl_ray.support.values import Values


class A3cSettings(ActorCriticSettings):
    value_weight: NonNegative = 0.5
    """Weight of the value loss."""
    lr: Positive = 0.003
    """The learning rate."""
    max_grad_norm: Positive = 1.0
    """Each step's gradient is clipped to this norm."""
    average: Count = 1
    """Gradients that the learner averages into one step. 1 applies each as it comes."""
    central_critic: bool = False
    """One critic that sees everything, in place of one for each agent's own view. It is the default for teams."""


class A3c(GradientPush):
    settings_type = A3cSettings
    has_objective = True
    learning_rates = ("lr",)
    fixed_on_resume = ("optimiser", "critic_hidden", "critic", "normalise_values", "central_critic")

    def __init__(self, spec: Spec, model: ModelSettings, rnn: Rnn, settings: A3cSettings) -> None:
        super().__init__(spec, model, rnn, settings)
        self.policy.set_deviation(settings.initial_deviation)
        central = settings.central_critic
        self.estimator = AdvantageEstimator(spec, self.policy.actors, central, model.normalise_observations, settings)
        self.critic = self.estimator.make_critic()
        self.estimator.scale_for(self.critic)
        self.optimiser = settings.make_optimiser(nn.ModuleList([self.policy, self.critic]), settings.max_grad_norm)

    @classmethod
    def defaults(cls, task: Task, remembers: bool) -> Values:
        return a3c_defaults(task, remembers)

    def loss(self, batch: Trajectory) -> tuple[Tensor, dict[str, Tensor]]:
        settings, steps = self.settings, batch.steps
        self.policy.observe(steps)
        inputs = self.policy.inputs(batch)
        with settings.precision(batch.version.device):
            unrolled = self.policy.unroll(batch, inputs)
            values = self.critic(self.estimator.critic_inputs(steps, inputs, unrolled))
        advantages, targets, loss_mask, metrics = self.estimator.estimate(steps, values)
        value_loss = 0.5 * masked_mean((values[:-1] - targets).square(), loss_mask)

        terms = []
        for run, group, decisions, own in zip(unrolled, steps.groups, batch.decisions, advantages, strict=True):
            actions = torch.cat([decisions.actions, decisions.actions[:1]])  # row T has no action
            log_probs = run.distribution.log_prob(actions)[:-1]
            per_row = (-log_probs * own, run.distribution.entropy()[:-1])
            terms.append(torch.stack([masked_mean(term, acts(group.status[:-1])) for term in per_row]))
        policy_loss, entropy = torch.stack(terms).mean(0)

        auxiliary, logged = self.policy.auxiliary(unrolled, rows(steps.groups, slice(-1)))
        loss = policy_loss - settings.entropy * entropy + settings.value_weight * value_loss + auxiliary
        logged |= {"loss": loss, "policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}
        return loss, metrics | logged

    @capturable
    def descend(self, gradient: Tensor, progress: Scalar) -> dict[str, Tensor]:
        return {"grad_norm": self.optimiser.descend(gradient, self.settings.annealed(self.settings.lr, progress))}
