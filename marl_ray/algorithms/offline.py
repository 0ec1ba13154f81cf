"""Learning from logs alone: behaviour cloning, CQL (Kumar et al. 2020) and TD3+BC (Fujimoto and Gu 2021).

    bc       loss = imitation
    cql      loss = VDN's, with one-step targets  +  w * (a soft maximum of Q - Q(logged action))
    td3bc    actor loss = MATD3's  +  w * (action - logged action)^2

Values are scaled by the size of returns, so one `w` serves any unit of reward.
"""

import torch
from torch import Tensor

from marl_ray.algorithms.base import OnPolicy, averaged
from marl_ray.algorithms.ddpg import DdpgSettings, Matd3
from marl_ray.algorithms.minibatches import EpochSettings, select
from marl_ray.algorithms.q_learning import Vdn, VdnSettings
from marl_ray.config.layers import merge
from marl_ray.config.model import ModelSettings, Rnn
from marl_ray.data.spec import Spec, Teams
from marl_ray.data.traits import Task
from marl_ray.data.trajectory import Trajectory
from marl_ray.optim.acceleration import capturable
from marl_ray.optim.optimiser import Scalar
from marl_ray.support.settings import NonNegative, Positive
from marl_ray.support.values import Values


class BcSettings(EpochSettings):
    lr: Positive = 0.002
    """The learning rate."""


class Bc(OnPolicy):
    settings_type = BcSettings
    learns_from = "logs"
    fixed_on_resume = ("optimiser",)

    def __init__(self, spec: Spec, model: ModelSettings, rnn: Rnn, settings: BcSettings) -> None:
        super().__init__(spec, model, rnn, settings)
        self.policy.imitating = lambda: torch.ones(())
        self.optimiser = settings.make_optimiser(self.policy, 1.0)

    @classmethod
    def defaults(cls, task: Task, remembers: bool) -> Values:
        return {"batch": {"envs": 64, "length": 64 if remembers else 16}, "algorithm": {"epochs": 4}}

    def update(self, batch: Trajectory, progress: float, generator: torch.Generator) -> dict[str, Tensor]:
        return self.epochs(batch, self.settings.shuffles(batch, generator), progress)

    @capturable
    def epochs(self, batch: Trajectory, orders: Tensor, progress: Scalar) -> dict[str, Tensor]:
        settings, logged = self.settings, []
        self.policy.observe(batch.steps)
        for envs in settings.split(orders):
            some = select(batch, envs)
            loss, metrics = self.policy.auxiliary(self.policy.unroll(some), some.steps.groups)
            assert isinstance(loss, Tensor)
            logged.append(metrics | {"grad_norm": self.optimiser.step(loss, settings.annealed(settings.lr, progress))})
        return averaged(logged)


class CqlSettings(VdnSettings):
    imitation: NonNegative = 0.02
    """Weight of the penalty on actions that the logs do not have."""


class Cql(Vdn):
    settings_type = CqlSettings
    learns_from = "replayed logs"

    def __init__(self, spec: Spec, model: ModelSettings, rnn: Rnn, settings: CqlSettings) -> None:
        super().__init__(spec, model, rnn, settings)
        self.policy.imitating = lambda: torch.tensor(settings.imitation)

    @classmethod
    def teams(cls, spec: Spec) -> Teams:
        """An agent in no team has a value of its own."""
        return (*spec.teams, *((it,) for it in spec.agents if not any(it in team for team in spec.teams)))

    @classmethod
    def defaults(cls, task: Task, remembers: bool) -> Values:
        own = {
            "td_lambda": 0.0,
            "mixer_per_team": True,
            "replay_share": 1.0,
            "epsilon_start": 0.0,
            "epsilon_final": 0.0,
        }
        return merge(super().defaults(task, remembers), {"algorithm": own | {"target_tau": 0.05}})

    @classmethod
    def check(cls, name: str, spec: Spec, settings: CqlSettings, batch_envs: int) -> None:
        super().check(name, spec, settings.changed(mixer_per_team=True), batch_envs)


class Td3bcSettings(DdpgSettings):
    imitation: NonNegative = 0.1
    """Weight of the distance from the logged actions."""


class Td3bc(Matd3):
    settings_type = Td3bcSettings
    learns_from = "replayed logs"

    def __init__(self, spec: Spec, model: ModelSettings, rnn: Rnn, settings: Td3bcSettings) -> None:
        super().__init__(spec, model, rnn, settings)
        self.policy.imitating = lambda: torch.tensor(settings.imitation)

    @classmethod
    def defaults(cls, task: Task, remembers: bool) -> Values:
        """Reading logs costs little, so each step is replayed less than one from an env."""
        own = {"batch": {"envs": 64}, "algorithm": {"replay_share": 1.0, "replay_ratio": 16.0}}
        return merge(super().defaults(task, remembers), own)
