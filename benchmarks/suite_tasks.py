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
    return {"env": f"gym:lbforaging:Foraging-{name}-2p-2f-coop-v3"}


def _vmas(scenario: str, tuned: bool, **kwargs: object) -> Task:
    """`kwargs` are where BenchMARL's task file differs from VMAS's own defaults."""
    settings = {"env": f"vmas:{scenario}", "env_kwargs": kwargs, "score": "mean"}
    source = (
        f"VMAS: BenchMARL 1.5.2's MAPPO on its own task files, run here for {PEER_SECONDS} s of one core. It has "
        "its own defaults, except that 60 envs collect a batch in place of 10, which is quicker."
    )
    return Task(scenario, f"VMAS {scenario}", tuned, settings, [Run("mappo", {"seconds": 100}, None)], source)


def _gym(name: str, tuned: bool, steps: int, published: float, source: str, episodes: int = 50) -> Task:
    runs = [_steps("mappo", steps, published)]
    return Task(name.partition("-")[0].lower(), name, tuned, {"env": f"gym:{name}"}, runs, source, episodes)


def door_key():
    """MiniGrid's mission is text, and is the same in every episode here, so only the view is kept."""
    import gymnasium
    from minigrid.wrappers import ImgObsWrapper

    return ImgObsWrapper(gymnasium.make("MiniGrid-DoorKey-5x5-v0"))


SOLVED = "CartPole, Acrobot and BipedalWalker: the `reward_threshold` in Gymnasium's registry."
ZOO = (
    "Hopper, Walker2d, Swimmer, LunarLander, MountainCarContinuous and MAPPO's HalfCheetah: PPO in `benchmark.md` of "
    "Stable-Baselines3's zoo at `0088472`. It is tuned for each task, has one agent, and ran earlier versions of the "
    "envs, for 1M steps or on MountainCarContinuous 20,000."
)
CHEETAH = (
    "MATD3's HalfCheetah: `figures/half_cheetah.png` in Kallinteris-Andreas's critic-re-use-transfer-learning, read at "
    "100,000 steps. MASAC stands beside the same figure."
)
MOST = "Foraging and RepeatPrevious: the most that an episode can pay."
DOOR = "DoorKey: what an episode pays if it is solved in 14 steps, by MiniGrid's own formula."
SMAX = "SMAX: Mava's recurrent MAPPO at about 2M steps, read from its `docs/images/smax_results/2s3z.png`."
TASKS = [
    Task(
        "cheetah",
        "HalfCheetah 2x3",
        True,
        _robot("HalfCheetah", "2x3"),
        [_steps("matd3", 100_000, 5000), _steps("masac", 100_000, 5000), _steps("mappo", 500_000, 5819)],
        CHEETAH,
        8,
    ),
    Task("hopper", "Hopper 3x1", True, _robot("Hopper", "3x1"), [_steps("mappo", 500_000, 2410)], ZOO, 16),
    _gym("Swimmer-v5", True, 1_000_000, 282, ZOO, 8),
    Task(
        "foraging-8x8",
        "foraging 8x8 coop",
        True,
        _foraging("8x8"),
        [_steps("mappo", 1_000_000, 1.0), _steps("qmix", 1_000_000, 1.0)],
        MOST,
    ),
    Task("smax", "SMAX 2s3z", True, {"env": "smax:2s3z"}, [_steps("mappo", 750_000, 0.88)], SMAX, 500, "env/win_rate"),
    _vmas("balance", True, n_agents=4),
    _gym("CartPole-v1", True, 150_000, 475, SOLVED),
    Task("foraging-2s", "foraging 2s 8x8 coop", False, _foraging("2s-8x8"), [_steps("mappo", 1_000_000, 1.0)], MOST),
    _vmas("navigation", False, n_agents=3, shared_rew=False),
    _gym("Acrobot-v1", False, 150_000, -100, SOLVED),
    _gym("LunarLander-v3", False, 400_000, 242, ZOO),
    _gym("BipedalWalker-v3", False, 1_000_000, 300, SOLVED, 16),
    _gym("Walker2d-v5", False, 1_000_000, 3479, ZOO, 16),
    _gym("MountainCarContinuous-v0", False, 200_000, 88.3, ZOO, 16),
    Task(
        "repeat-previous",
        "POPGym RepeatPreviousEasy",
        False,
        {"env": "gym:popgym:popgym-RepeatPreviousEasy-v0"},
        [_steps("mappo", 300_000, 1.0)],
        MOST,
    ),
    Task(
        "door-key",
        "MiniGrid DoorKey 5x5",
        False,
        {"env": "benchmarks.suite_tasks:door_key"},
        [_steps("mappo", 100_000, 0.95)],
        DOOR,
        100,
    ),
]
