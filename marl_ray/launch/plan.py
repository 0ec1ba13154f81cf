"""The last step of a launch: a record for each role, with only what it needs."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial

from marl_ray.algorithms.plan import AlgorithmPlan
from marl_ray.algorithms.registry import FROM_LOGS
from marl_ray.buffers.base import BufferPlan
from marl_ray.config.schema import Config
from marl_ray.config.self_play import SelfPlaySettings
from marl_ray.data.episodes import OVER_AGENTS
from marl_ray.data.sets import Sets
from marl_ray.data.spec import Spec
from marl_ray.data.stage import FIRST, Stage
from marl_ray.data.trajectory import Arrays
from marl_ray.envs.from_config import env_recipe
from marl_ray.envs.numbering import Owners
from marl_ray.launch.check import Checked, check
from marl_ray.launch.probe import probe
from marl_ray.launch.recipe import Hardware, Scale
from marl_ray.launch.resolve import resolve
from marl_ray.learner.curriculum import CurriculumPlan
from marl_ray.learner.plan import LearnerPlan
from marl_ray.logs.playback import LoggedWorker
from marl_ray.models.constants import heads_in
from marl_ray.models.numpy_actor import NumpyPolicy
from marl_ray.rollout.limits import WithinLimits
from marl_ray.rollout.plan import EvaluatorPlan, WorkerPlan
from marl_ray.rollout.players import by_short_name
from marl_ray.rollout.scoring import FromLogs, Scoring
from marl_ray.rollout.seating import OpponentPool, Seating
from marl_ray.rollout.teacher import Teacher
from marl_ray.selfplay.league import League
from marl_ray.selfplay.matchmaking import Matchmaker
from marl_ray.selfplay.plan import SelfPlay
from marl_ray.selfplay.scoring import Rating


@dataclass(frozen=True)
class Plan:
    """The driver's record, which holds the others."""

    config: Config
    spec: Spec
    stage: Stage  # at the start of this invocation
    algorithm: AlgorithmPlan
    buffer: BufferPlan
    scoring: Scoring
    worker: WorkerPlan
    learner: LearnerPlan
    evaluator: EvaluatorPlan
    # The rest only say how the run came about.
    scale: Scale
    findings: tuple[str, ...]
    episode_steps: float | None  # as far as is known at the start
    gpu: bool


def hand_out(checked: Checked, workers: int = 1, gpu: bool = False) -> Plan:
    """`workers` is how many there may be, and `gpu` whether each learner gets one."""
    resolved, algorithm, buffer = checked.resolved, checked.algorithm, checked.buffer
    config, spec, stage, shape = resolved.config, resolved.spec, resolved.probe.stage, buffer.shape
    envs, owners, episodes = env_recipe(config, FIRST), Owners(workers), config.evaluation.episodes or 0
    acting = partial(NumpyPolicy, checked.blueprints) if checked.blueprints else algorithm.make_policy

    offline, baselines = algorithm.kind.learns_from in FROM_LOGS, by_short_name(checked.baselines)
    kind = FromLogs if offline else WithinLimits if config.constraints else Scoring
    may_sample = _may_sample(config, algorithm)
    way = config.evaluation.play if isinstance(config.evaluation.play, str) else "sampled"
    scoring = kind(spec, config.score, way, episodes, may_sample, baselines=tuple(baselines))
    scoring = replace(scoring, epsilon=config.evaluation.epsilon)
    seating: Callable[[], Seating] = Seating
    pool: Callable[[Arrays], OpponentPool] = OpponentPool
    game = SelfPlay(config.self_play or SelfPlaySettings(), spec, config.seed, checked.opponents, config.models.code)
    if config.self_play or config.evaluation.rated:
        play = "sampled" if config.self_play else "greedy" if scoring.play == "auto" else scoring.play
        scoring = Rating(spec, config.score, play, episodes, True, game, algorithm.make_policy, bool(config.self_play))
    if config.self_play:
        seating, pool = partial(Matchmaker, game, acting), partial(League, game)

    final_limits = shape.episodic and not shape.open_ended
    worker = WorkerPlan(
        config.seed,
        replace(envs, final_limits=final_limits, keeps_turns=shape.keeps_turns and not shape.episodic),
        stage,
        owners,
        shape,
        config.score if scoring.in_training else None,
        acting,
        buffer.sender(algorithm),
        seating,
        checked.teacher and partial(Teacher, checked.teacher, spec, config.models),
    )
    # What is learned from logs needs no global state, and they hold none.
    logged = replace(worker, shape=replace(shape, spec=replace(spec, state_size=None, state_sets=Sets(), limits=())))
    learner = LearnerPlan(
        config.seed,
        algorithm,
        buffer,
        CurriculumPlan(config.curriculum, stage, spec, config.score, config.return_window),
        pool,
        None if config.has_workers or offline else worker,
        partial(LoggedWorker, logged, location=config.data, algorithm=algorithm) if config.data else None,
        config.evaluation_steps,
        {"cuda": config.launch_on_gpu, "cpu": config.launch_on_cpu(spec.has_sets)},
        **config.model_dump(include={it.name for it in fields(LearnerPlan) if it.kw_only}),
    )
    shown = replace(spec, state_size=resolved.probe.spec.state_size, state_sets=resolved.probe.spec.state_sets)
    rationed = bool(config.evaluation.share)
    evaluator = EvaluatorPlan(
        config.seed, envs, stage, owners, replace(algorithm, spec=shown), scoring, rationed, baselines
    )
    story = resolved.scale, resolved.findings, resolved.probe.episode_steps, gpu
    return Plan(config, spec, stage, algorithm, buffer, scoring, worker, learner, evaluator, *story)


def make_plan(config: Config, gpu: bool = False, surveyed: bool = False) -> Plan:
    """All four steps, with no trial run but any survey, for hardware that has room for all that is asked for."""
    resolved = resolve(probe(config, surveyed=surveyed, measured=False), Hardware(config.workers or 1, gpu))
    return hand_out(check(resolved))


def _may_sample(config: Config, algorithm: AlgorithmPlan) -> bool:
    """Not where one side's score rises as the other plays worse, nor with a deterministic policy's added noise."""
    spec = algorithm.spec
    one_side = len(spec.teams) < 2 and config.score.lower() in OVER_AGENTS
    heads = zip(spec.groups, heads_in(algorithm.head), strict=False)
    return one_side and not any(group.reals and head == "deterministic" for group, head in heads)
