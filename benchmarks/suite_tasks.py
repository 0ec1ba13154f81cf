"""The tasks of the suite, with the scores that others have published for them."""

from typing import NamedTuple

SEEDS, PEER_SECONDS = 3, 600


class Run(NamedTuple):
    algo: str
    budget: dict
    published: float | None  # None: what BenchMARL reaches beside us


class Task(NamedTuple):
    name: str
    title: str
    tuned: bool  # whether any default was chosen by looking at it
    settings: dict
    runs: list[Run]
    source: str
    episodes: int = 300
    key: str = "score"


def _steps(algo: str, steps: int, published: float) -> Run:
    return Run(algo, {"steps": steps}, published)


def _robot(scenario: str, agents: str) -> dict:
    kwargs = {"scenario": scenario, "agent_conf": agents}
    return {"env": "gymnasium_robotics.mamujoco_v1", "env_kwargs": kwargs, "score": "mean"}


def _foraging(name: str) -> dict:
    return {"env": f"gym:lbforaging:Foraging-{name}-2p-2f-coop-v3", "teams": "all"}


def _vmas(scenario: str, tuned: bool, **kwargs: object) -> Task:
    """`kwargs` are where BenchMARL's task file differs from VMAS's own defaults."""
    settings = {"env": f"vmas:{scenario}", "env_kwargs": kwargs, "score": "mean"}
    source = (
        f"VMAS: BenchMARL 1.5.2's MAPPO on its own task files, run here for {PEER_SECONDS} s of one core. It has "
        "its own defaults, except that 60 envs collect a batch in place of 10, which is quicker."
    )
    return Task(scenario, f"VMAS {scenario}", tuned, settings, [Run("mappo", {"seconds": 100}, None)], source)


def _classic(name: str, tuned: bool, steps: int, solved: float) -> Task:
    source = "Gymnasium: the `reward_threshold` in its registry, at which a task counts as solved."
    runs = [_steps("mappo", steps, solved)]
    return Task(name.partition("-")[0].lower(), name, tuned, {"env": f"gym:{name}"}, runs, source, 50)


FORAGING = (
    "Foraging: Papoudakis et al. (2021), table 3, quoted second-hand. QMIX had 2M steps and MAPPO 20M, on version 1 of "
    "the env, and each score is a run's best evaluation."
)
TASKS = [
    Task(
        "cheetah",
        "HalfCheetah 2x3",
        True,
        _robot("HalfCheetah", "2x3"),
        [
            _steps("matd3", 100_000, 5000),
            _steps("matd3", 250_000, 7800),
            _steps("masac", 100_000, 5000),
            _steps("mappo", 500_000, 7800),
        ],
        "HalfCheetah: MATD3 at 100,000 and 250,000 steps, read from a plot in Kallinteris-Andreas's "
        "critic-re-use-transfer-learning. We found none for MASAC or MAPPO, so they stand beside those.",
        8,
    ),
    Task(
        "hopper",
        "Hopper 3x1",
        False,
        _robot("Hopper", "3x1"),
        [_steps("mappo", 500_000, 3500)],
        "Hopper: HAPPO and HATD3 at 10M steps in HARL's plots, recalled and not checked. Their agents see the whole "
        "state, and ours one joint away.",
        16,
    ),
    Task(
        "foraging-8x8",
        "foraging 8x8 coop",
        True,
        _foraging("8x8"),
        [_steps("mappo", 1_000_000, 1.0), _steps("qmix", 2_000_000, 0.96)],
        FORAGING,
    ),
    Task(
        "foraging-2s", "foraging 2s 8x8 coop", False, _foraging("2s-8x8"), [_steps("mappo", 1_000_000, 0.85)], FORAGING
    ),
    Task(
        "smax",
        "SMAX 2s3z",
        True,
        {"env": "smax:2s3z"},
        [_steps("mappo", 750_000, 0.88), _steps("pqn", 1_500_000, 0.88)],
        "SMAX: Mava's recurrent MAPPO at about 2M steps, read from its plot.",
        500,
        "env/win_rate",
    ),
    Task(
        "overcooked",
        "Overcooked cramped room",
        False,
        {"env": "jaxmarl:overcooked", "env_kwargs": {"layout": "cramped_room"}, "score": "mean"},
        [_steps("mappo", 1_500_000, 230)],
        "Overcooked: IPPO's 220 to 240 at 5M steps in the JaxMARL paper, recalled and not checked.",
        64,
    ),
    _vmas("balance", True, n_agents=4),
    _vmas("navigation", False, n_agents=3, shared_rew=False),
    _classic("CartPole-v1", True, 150_000, 475),
    _classic("Acrobot-v1", False, 150_000, -100),
    _classic("LunarLander-v3", False, 400_000, 200),
]
