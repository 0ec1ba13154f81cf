"""The rows of the results page."""

from collections.abc import Callable
from dataclasses import dataclass, field

from benchmarks import scripted

MPE2 = {"simple_spread": "mpe2.simple_spread_v4", "simple_speaker_listener": "mpe2.simple_speaker_listener_v4"}


@dataclass(frozen=True)
class Row:
    preset: str
    algo: str
    variant: str = ""
    settings: dict = field(default_factory=dict)  # over the preset's
    key: str = "score"  # the metric that the row reports
    script: Callable | None = None
    episodes: int = 1000
    seeds: int = 3
    explore: bool = False
    sides: tuple[tuple[str, ...], ...] = ()  # of groups. Each side then plays against random play.

    @property
    def name(self) -> str:
        return " ".join(filter(None, [self.preset, self.algo, self.variant]))


def _rows(preset: str, algos: str, **rest) -> list[Row]:
    return [Row(preset, algo, **rest) for algo in algos.split()]


CONTINUOUS = {"env_kwargs": {"continuous_actions": True}}
FINER = CONTINUOUS | {"algorithm": {"gamma": 0.95, "sample_size": 256, "target_tau": 0.05}}
QUICKER = {"optimiser": "muon", "lr": 0.001, "replay_ratio": 8}
VERSUS, LED = (("adversary",), ("agent",)), (("adversary", "leadadversary"), ("agent",))
SECTIONS = {
    "Cooperative particle tasks": [
        *_rows("spread", "mappo ippo", script=scripted.spread, episodes=300),
        Row("spread_a3c", "a3c", script=scripted.spread, episodes=300),
        Row("spread_qmix", "qmix", script=scripted.spread, episodes=300),
        Row("speaker_listener", "maddpg", script=scripted.speaker_listener),
        Row("speaker_listener", "maddpg", "continuous", CONTINUOUS | {"steps": 800_000}),
        *_rows("simple", "maddpg matd3", script=scripted.simple),
        Row("reference", "maddpg"),
    ],
    "Competitive tasks": [
        *(Row(preset, "maddpg", sides=VERSUS) for preset in ("adversary", "push", "tag")),
        Row("crypto", "maddpg", sides=(("eve",), ("bob", "alice"))),
        Row("tag", "maddpg", "continuous", FINER | {"steps": 400_000}, sides=VERSUS),
        Row("world_comm", "mappo", sides=LED),
        Row("world_comm", "maddpg", "continuous", FINER | {"steps": 300_000}, sides=LED),
        Row("tictactoe", "mappo", key="lost", sides=(("first",), ("second",))),
    ],
    "Where QMIX's monotonic mixing fails": [
        *_rows("matrix_game", "ow-qmix cw-qmix qmix vdn", seeds=5),
        *_rows("predator_prey", "ow-qmix cw-qmix qmix vdn", episodes=300),
        Row("predator_prey", "vdn", "Muon and twice the replay", {"algorithm": QUICKER}, episodes=300),
    ],
    "Tennis": [
        *_rows("tennis", "maddpg iddpg", script=scripted.rally),
        Row("tennis", "iddpg", "blind", {"env_kwargs": {"blind": True}, "seconds": 60}),
    ],
    "Other libraries' envs": [
        Row("rllib_cartpole", "ippo", episodes=30),
        Row("smax_3m_qmix", "qmix", key="env/win_rate", episodes=500),
        Row("pursuit", "ippo", "sampled actions", script=scripted.pursuers, episodes=8, explore=True),
        Row("pistonball", "ippo", script=scripted.pistons, episodes=16),
    ],
}
ROWS = {row.name: row for rows in SECTIONS.values() for row in rows}
