"""An algorithm of your own: REINFORCE (Williams 1992), with the batch's mean return as its baseline.

marl-ray train --env examples/custom_env.py:Rendezvous --algo examples/custom_algorithm.py:Reinforce
"""

import torch

from marl_ray import OnPolicy, Optimiser, Settings, Status


class ReinforceSettings(Settings):
    lr: float = 0.01
    gamma: float = 0.8


class Reinforce(OnPolicy):
    settings_type = ReinforceSettings

    def __init__(self, spec, model, rnn, settings):
        super().__init__(spec, model, rnn, settings)
        self.optimiser = Optimiser(self.policy, "adam")  # a module, so checkpoints hold its state

    def update(self, batch, progress, generator):
        self.policy.observe(batch.steps)
        loss = 0.0
        for run, step, decisions in zip(self.policy.unroll(batch), batch.steps.groups, batch.decisions, strict=True):
            returns = torch.zeros_like(step.rewards)  # [T+1, envs, agents]; row t+1 has the reward for row t
            for t in reversed(range(len(decisions.actions))):
                goes_on = step.status[t] <= Status.WAITING
                returns[t] = goes_on * (step.rewards[t + 1] + self.settings.gamma * returns[t + 1])
            acted = step.status[:-1] == Status.ACTIVE
            actions = torch.cat([decisions.actions, decisions.actions[-1:]])  # row T has no action
            log_probs = run.distribution.log_prob(actions)
            returns, log_probs = returns[:-1][acted], log_probs[:-1][acted]
            loss = loss - (log_probs * (returns - returns.mean())).mean()
        return {"loss": loss.detach(), "grad_norm": self.optimiser.step(loss, self.settings.lr * (1 - progress))}
