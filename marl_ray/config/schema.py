"""Every setting of a run."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, JsonValue, model_validator

from marl_ray.config.groups import EVERY_GROUP, Groups, GroupSettings, algorithms_in, as_one_line, with_algorithms
from marl_ray.config.model import GroupedModels, ModelSettings, Rnn
from marl_ray.config.players import Players, is_function
from marl_ray.config.sections import BatchSettings, CheckpointSettings, EvaluationSettings, StageSettings
from marl_ray.config.self_play import SelfPlaySettings, switch_as_section
from marl_ray.support.limits import MAX_AGENTS
from marl_ray.support.settings import Count, Lowered, Named, Number, Positive, Settings, Whole
from marl_ray.support.user_code import portable
from marl_ray.support.values import Values

EVALUATIONS, EVALUATION_SECONDS = 20, 10.0
NO_ENV = "none"  # of a run that learns from data alone
RUN_NAME = r"\w[\w.=+-]{0,199}"


def _plain_algorithm(name: str) -> str:
    return with_algorithms(name, lambda it: it if ":" in it else it.strip().lower().replace("_", "-"))


def _path_as_text(value: object) -> object:
    return value.__fspath__() if hasattr(value, "__fspath__") else value


def _program(name: str) -> str:
    """A path reads the same from any folder. Links stay, since a venv's Python is one."""
    return str(Path(name).expanduser().absolute()) if "/" in name else name


def _check_name(name: str) -> str:
    if not re.fullmatch(RUN_NAME, name):
        raise ValueError("it should be letters, digits, dots, dashes and underscores. For a path, give --run-dir")
    return name


def _check_wrapper(value: object) -> object:
    named = isinstance(value, dict) and len(value) == 1 and all(isinstance(it, dict) for it in value.values())
    if not named and not isinstance(value, str):
        raise ValueError("write a wrapper as `name` or as `name: {argument: value}`")
    return value


def _check_teams(value: object) -> object:
    if value is None or isinstance(value, str):
        value = (value or "none").lower()
    listed = isinstance(value, list | tuple) and all(isinstance(team, list | tuple) for team in value)
    if not listed and value not in ("auto", "env", "all", "none"):
        raise ValueError("it should be auto, env, all, none or lists of agents, such as [[red_0, red_1], [blue_0]]")
    return value


def _without_vmas(name: str) -> str:
    """`vmas:file.py:Scenario` needs no prefix, because a scenario is known by its class."""
    prefix, _, rest = name.partition(":")
    return rest if prefix.lower() == "vmas" and ":" in rest else name


def _off_as_word(value: object) -> object:
    return "off" if value is False else value  # which is how some writers of YAML mean it


StepCost = Literal["compiled", "quick", "moderate", "slow"]
Location = Annotated[str, Field(min_length=1), BeforeValidator(_path_as_text)]
Wrapper = Annotated[str | dict[str, dict[str, JsonValue]], BeforeValidator(_check_wrapper)]


class Config(Settings):
    """The settings of a run. `Config(algo="ippo", steps=1_000_000, model={"hidden": [128, 128]})`"""

    model_config = ConfigDict(protected_namespaces=())

    algo: Annotated[str, Named, BeforeValidator(as_one_line), AfterValidator(_plain_algorithm)] = "mappo"
    """The algorithm: a built-in name, your own as file.py:Class or module:Class, or GROUP=NAME,GROUP=NAME."""
    env: Annotated[Location, Named, AfterValidator(_without_vmas)] = "simple_spread"
    """A built-in name, a module, a registry id, file.py:factory, or a name after gym: vmas: jaxmarl: smax: spiel:"""
    env_kwargs: dict[str, JsonValue] = Field(default_factory=dict)
    """Arguments for the env, as JSON."""
    wrappers: tuple[Wrapper, ...] = ()
    """SuperSuit wrappers, innermost first: each a name, or `name: {argument: value}`."""
    max_episode_steps: Count | None = None
    """Truncate episodes after this many steps, in evaluation too."""
    split_tuples: bool | None = None
    """Make each entry of a Gymnasium env's Tuple or Dict spaces an agent. By default, if each has its own reward."""
    max_agents: Annotated[Count, Field(le=MAX_AGENTS)] | None = None
    """For an env whose agents come with ids that possible_agents does not list: the most that are alive at once."""
    env_python: Annotated[Location, AfterValidator(_program)] | None = None
    """The Python under which the env runs, such as that of its own venv. It needs nothing of marl_ray installed."""
    isolate_envs: bool | None = None
    """Give each copy of the env a process of its own. By default, if two in one process disturb each other."""
    copy_cost: Annotated[Literal["light", "heavy"], Lowered] | None = None
    """With heavy, the recipe and evaluation start few copies of the env. By default one copy is weighed."""
    curriculum: Annotated[tuple[StageSettings, ...], Field(max_length=100)] = ()
    """Stages: each has `env_kwargs` that lie over the run's, and all but the last `until_score` or `until_steps`."""
    teams: Annotated[str | tuple[tuple[str | int, ...], ...], BeforeValidator(_check_teams)] = "auto"
    """Who learns from a summed reward: `env` (as it declares), `all`, `none`, or lists of agents. auto finds out."""
    groups: Groups = Field(default_factory=dict)
    """`NAME: [agents]`, or `NAME: {agents, algorithm, model}`. By default, like agents of one name stem are a group."""
    self_play: Annotated[SelfPlaySettings | None, BeforeValidator(switch_as_section)] = None
    """In a two-sided game, also play past versions of the policy, and score it by a rating. For mappo and ippo."""
    rnn: Annotated[Literal[Rnn, "auto"], Lowered, BeforeValidator(lambda it: "none" if it is None else it)] = "auto"
    """The policy's memory: none, gru or lstm. auto gives it a GRU if random play shows that the task needs one."""
    seed: Annotated[Whole, Field(lt=2**64)] = 0
    """The root of every random stream."""

    steps: Count | None = None
    """Stop after this many steps from the run's start. A step is one joint step of one env."""
    seconds: Positive | None = None
    """Stop after training this long in this invocation. With no budget at all, runs.md gives the default."""
    episodes: Count | None = None
    """Stop after this many training episodes from the run's start."""
    score: str = "sum"
    """What an episode scores: the sum, mean or max of the agents' returns, or the return of the group that it names."""
    constraints: dict[str, Number] = Field(default_factory=dict)
    """Limits, as NAME: LIMIT, on an episode's mean total of the cost that the env reports under that name."""
    baseline: Players = ()
    """Players to beat, who play each evaluation's episodes: random, a run, or a controller as file.py:name."""
    teacher: Annotated[Location, Named] | None = None
    """A player whom the policy first learns to match, and then goes past."""
    data: Location | None = None
    """A Parquet or CSV log, or a folder of them. bc, cql and td3bc learn from it alone, and others start from it."""
    target_return: Number | None = None
    """The run is solved once the mean score over a full `return_window` of training episodes reaches this."""
    stop_at_target: bool = True
    """Stop once the run is solved. Either way, it saves and reports the episode and the time."""
    return_window: Annotated[Count, Field(le=100_000)] = 100
    """How many of the latest episodes `episode_return` averages, or all of the last batch's if those are more."""
    log_episodes: bool = False
    """Write every training episode's score to episodes.jsonl."""

    workers: Annotated[Count, Field(le=4096)] | None = None
    """The most rollout workers to run. The recipe follows those that run. By default, as many as the CPUs can use."""
    step_cost: Annotated[StepCost, Lowered] | None = None
    """For the recipe: compiled, quick (under 2 ms), moderate (under 10 ms) or slow. By default a step is timed once."""
    worker_cpus: Annotated[Positive, Field(ge=0.001)] = 1.0
    """The share of a CPU that each worker reserves."""
    max_lag: Annotated[Whole, Field(le=8192)] | None = None
    """How many updates old the weights behind a sample may be: 1, or 2 x workers / average for a3c. 0 repeats."""
    sync_interval: Count = 1
    """Send weights to the workers every so many updates. At most `max_lag` + 1."""
    device: Annotated[Literal["auto", "cpu", "cuda"], Lowered] = "auto"
    """Where the learner runs: auto, cpu or cuda. auto takes a GPU if the cluster has one free."""
    learners: Annotated[Count, Field(le=256)] = 1
    """Learners that share each batch and average their gradients: one for each GPU, or on CPUs."""
    rollouts: Annotated[Literal["auto", "workers", "learner"], Lowered] = "auto"
    """Who steps the envs. `learner`, with no workers, is for an env on tensors. auto takes it if a GPU is quicker."""
    compile: Annotated[Literal["auto", "off", "graphs", "torch"], Lowered, BeforeValidator(_off_as_word)] = "auto"
    """Where it can, auto is `graphs` on a GPU, and compiles in the background on a CPU. `torch` is torch.compile."""
    learner_threads: Annotated[Count, Field(le=256)] | None = None
    """Torch threads of the learner. By default the cores that workers leave, and theirs while they wait: up to 8."""
    address: Location | None = None
    """The Ray cluster to join. By default a running one is joined, or else a local one is started."""
    local: bool = False
    """Run everything in this process, without Ray."""
    hang_seconds: Positive = 45.0
    """Replace an actor that finishes no env step, env reset or gradient step for this long. Starting gets longer."""

    run_dir: Location | None = None
    """The run's folder, or an s3:// address. By default a new one under $MARL_RAY_RUNS, or else under runs/."""
    name: Annotated[str, AfterValidator(_check_name)] | None = None
    """A name for the run's folder under $MARL_RAY_RUNS, or else under runs/. Other commands find the run by it."""
    resume: bool = False
    """Continue the run in the run folder, or start it if there is none."""
    init_from: Location | None = None
    """A run or a checkpoint whose weights this run starts from. Groups are matched by name."""
    track: Annotated[str, Lowered] | None = None
    """Also send the settings, metrics, summary and a video to Weights & Biases (wandb) or MLflow (mlflow)."""
    track_group: str | None = None
    """The run's group there. A sweep gives its trials the name of its folder."""
    profile: bool = False
    """At the end, show where each role's time went."""
    note: Annotated[str, Field(max_length=10_000)] = ""
    """A line of your own, kept with the run."""

    model: ModelSettings = ModelSettings()
    """The policy's shape."""
    batch: BatchSettings = BatchSettings()
    """What one update learns from. It does not change with the workers that happen to be up."""
    algorithm: dict[str, JsonValue] = Field(default_factory=dict)
    """The settings of the algorithm that `algo` names."""
    evaluation: EvaluationSettings = EvaluationSettings()
    """Play during training, which picks the best checkpoint."""
    checkpoint: CheckpointSettings = CheckpointSettings()
    """When to save."""

    def with_code(self, rename: Callable[[str], str]) -> Self:
        """With `rename` applied to the names of the env, the algorithm, the model and players that are code."""

        def of_model(model: ModelSettings) -> ModelSettings:
            return model.changed(custom=rename(model.custom)) if model.custom else model

        changes: Values = {"env": rename(self.env), "algo": with_algorithms(self.algo, rename)}
        changes["model"] = of_model(self.model)
        changes["groups"] = {name: it.changed(model=of_model(it.model)) for name, it in self.groups.items()}

        def of_player(name: str) -> str:
            return rename(name) if is_function(name) else name

        changes |= {
            "baseline": tuple(map(of_player, self.baseline)),
            "teacher": self.teacher and of_player(self.teacher),
        }
        if self.self_play:
            opponents = tuple(map(of_player, self.self_play.opponents))
            changes["self_play"] = self.self_play.changed(opponents=opponents)
        return self.model_copy(update=changes)

    def stored(self) -> Values:
        """The settings that rerun this run."""
        return self.with_code(portable).model_dump(mode="json", exclude={"run_dir", "name", "resume", "address"})

    def with_members(self, members: Mapping[str, tuple[str | int, ...]]) -> Self:
        groups = {name: self.group(name).changed(agents=agents) for name, agents in members.items()}
        return self.changed(groups=self.groups | groups)

    def group(self, name: str) -> GroupSettings:
        return self.groups.get(name, GroupSettings())

    @property
    def members(self) -> dict[str, tuple[str | int, ...]]:
        """Of the groups that are not the env's own."""
        return {name: it.agents for name, it in self.groups.items() if it.agents is not None}

    @property
    def models(self) -> ModelSettings:
        """`model`, which also knows each group's own."""
        own = {name: self.model.changed(**it.own_model) for name, it in self.groups.items() if it.own_model}
        return GroupedModels(**dict(self.model), own=own) if own else self.model

    @property
    def algorithms(self) -> dict[str, str]:
        return algorithms_in(self.algo)

    @property
    def is_split(self) -> bool:
        """Whether groups have algorithms of their own, or their own settings of one."""
        return EVERY_GROUP not in self.algorithms or any(it.algorithm for it in self.groups.values())

    @property
    def has_env(self) -> bool:
        return self.env != NO_ENV

    @property
    def has_workers(self) -> bool:
        return self.rollouts != "learner"

    def budget_in_steps(self, episode_steps: float | None) -> int | None:
        """What `steps` and `episodes` allow, with episodes of that length. None if there is no telling."""
        in_episodes = round(self.episodes * episode_steps) if self.episodes and episode_steps else None
        return min(filter(None, (self.steps, in_episodes)), default=None)

    @property
    def evaluation_steps(self) -> int | None:
        """Between the evaluations that are scheduled by steps, if there are any."""
        if not self.evaluation.episodes:
            return None
        if self.evaluation.steps or self.evaluation.seconds or not self.steps:
            return self.evaluation.steps
        return max(1, self.steps // EVALUATIONS)

    @property
    def evaluation_seconds(self) -> float | None:
        """Between the evaluations that the clock calls for, if there are any."""
        return self.evaluation.seconds or (None if self.evaluation_steps else EVALUATION_SECONDS)

    @property
    def memory(self) -> Rnn:
        return "none" if self.rnn == "auto" else self.rnn

    @property
    def launch_on_gpu(self) -> str:
        """`compile` there. A graph repeats what Python decided as it was recorded, so a user's model gets none."""
        if self.compile != "auto":
            return self.compile
        return "graphs" if self._can_compile and not self.models.code else "off"

    def launch_on_cpu(self, has_sets: bool) -> str:
        """`compile` there. A program rounds otherwise from whenever it is ready, so a run that must repeat gets none.

        One for memory gains little, and one for sets must read the padding that a CPU otherwise skips.
        """
        if self.compile != "auto":
            return "torch" if self.compile == "torch" else "off"
        suits = self.launch_on_gpu != "off" and self.max_lag != 0 and self.memory == "none" and not has_sets
        return "background" if suits else "off"

    @property
    def _can_compile(self) -> bool:
        return self.learners == 1 and not self.profile and not any(":" in it for it in self.algorithms.values())

    @property
    def other_code(self) -> list[str]:
        """The names of what may be a user's code, beside the env."""
        opponents = self.self_play.opponents if self.self_play else ()
        return [
            *self.algorithms.values(),
            self.models.code or "",
            *filter(is_function, (*opponents, *self.baseline, self.teacher or "")),
        ]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.local and self.address:
            raise ValueError("local runs without Ray, so it cannot go with address. Leave one of them out")
        if self.local and self.learners > 1:
            raise ValueError("each learner is a process of its own, so learners cannot go with local")
        if self.compile in ("graphs", "torch") and not self._can_compile:
            raise ValueError(
                f"compile={self.compile} needs one learner and a built-in algorithm, and cannot be profiled"
            )
        if self.compile == "torch" and self.memory != "none":
            raise ValueError(
                "torch.compile does not take RNNs, so compile=torch cannot go with rnn. Try compile=graphs"
            )
        if self.name and self.run_dir:
            raise ValueError("name and run_dir both say where the run goes. Leave one of them out")
        if self.resume and not (self.run_dir or self.name):
            raise ValueError("resume needs to know which run to continue. Give --run-dir or --name")
        if self.worker_cpus > 1 and self.worker_cpus % 1:
            raise ValueError(f"worker_cpus is {self.worker_cpus}, but above 1 Ray reserves only whole CPUs")
        if self.self_play and self.target_return is not None and self.evaluation.episodes == 0:
            raise ValueError("in self-play, target_return is a rating, which needs evaluation.episodes above 0")
        if self.self_play and any(stage.until_score is not None for stage in self.curriculum):
            raise ValueError("training scores mean nothing in self-play, so end each stage by until_steps")
        if self.self_play and self.rollouts == "learner":
            raise ValueError("workers play the pool's opponents, so self_play cannot go with rollouts=learner")
        for name in ("constraints", "baseline", "teacher", "data") if self.self_play else ():
            if getattr(self, name):
                raise ValueError(
                    f"self_play is scored by a rating and learns from its own games, so it cannot go with {name}"
                )
        for name in ("self_play", "constraints", "teacher", "data") if self.is_split else ():
            if getattr(self, name):
                raise ValueError(f"{name} needs one algorithm, with one set of settings, for all groups")
        if len({it.custom for it in self.models.all} - {None}) > 1:
            raise ValueError("a run has one model of your own. It can differ by group, whose name is its shapes.group")
        if self.evaluation.epsilon and (self.self_play or self.evaluation.rated):
            raise ValueError("a rating is of a policy's own play, so evaluation.play cannot be an epsilon")
        if self.teacher and self.rollouts == "learner":
            raise ValueError("workers ask the teacher, so it cannot go with rollouts=learner")
        if self.constraints and self.evaluation.episodes == 0:
            raise ValueError("evaluation tells whether constraints are kept, so it needs evaluation.episodes above 0")
        for number, stage in enumerate(self.curriculum, 1):
            ends = stage.until_score is not None or stage.until_steps is not None
            if not ends and number < len(self.curriculum):
                raise ValueError(f"stage {number} of the curriculum never ends. Give it until_score or until_steps")
            if ends and number == len(self.curriculum):
                raise ValueError("the last stage of a curriculum ends with the run, so use target_return or steps")
        marks = [stage.until_steps for stage in self.curriculum if stage.until_steps]
        if marks != sorted(set(marks)):
            raise ValueError(f"until_steps counts from the run's start, so it must rise, but the stages have {marks}")
        return self
