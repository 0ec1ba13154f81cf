"""Hand-written controllers, which show what is within reach on each task. Each maps an env to its groups' actions."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist

from marl_ray.envs.native import tennis
from marl_ray.envs.native.camera_world import STILL, ZOOM


def _towards(env, agents: slice, goals: np.ndarray) -> np.ndarray:
    """The lever that most reduces the gap that would be left after coasting."""
    gap = goals - env.positions[:, agents] - 0.4 * env.velocities[:, agents]
    x, y = gap[..., 0], gap[..., 1]
    return np.stack([np.full_like(x, 0.1), -x, x, -y, y], -1).argmax(-1)


def simple(env) -> list[np.ndarray]:
    return [_towards(env, slice(1), env.positions[:, 1:])]


def speaker_listener(env) -> list[np.ndarray]:
    heard = env.positions[np.arange(len(env.goals)), 2 + env.speech[:, 0].argmax(-1)]
    return [env.goals[:, :1], _towards(env, slice(1, 2), heard[:, None]) * env.speech[:, 0].any(-1, keepdims=True)]


def spread(env) -> list[np.ndarray]:
    """Each goes to its landmark in the shortest assignment."""
    count = len(env.spec.agents)
    agents, landmarks = env.positions[:, :count], env.positions[:, count:]
    goals = [marks[linear_sum_assignment(cdist(own, marks))[1]] for own, marks in zip(agents, landmarks, strict=True)]
    return [_towards(env, slice(count), np.stack(goals))]


def rally(env) -> list[np.ndarray]:
    """Run to where the ball will come down, and swing a little."""
    x, y, vx, vy = env.bodies[:, tennis.BALL, None].transpose(2, 0, 1)
    seconds = (vy + np.sqrt(np.maximum(vy**2 + 2 * tennis.GRAVITY * (y - tennis.STAND), 0))) / tennis.GRAVITY
    landing = (x + vx * seconds) * [1, -1]
    gap = np.where(landing < 0, landing, -6) - env.bodies[:, :2, tennis.X]
    move = np.where((seconds < 0.2) & (landing < 0), 0.12, 1.2 * gap)
    return [np.stack([move.clip(-1, 1), 0 * move], -1).astype(np.float32)]


def still_cameras(env) -> list[np.ndarray]:
    return [np.full(env.errors.shape[:2], STILL)]


def perfect_aim(env) -> list[np.ndarray]:
    """It knows where the walker is, also behind a pillar, and has the same turns as any other."""
    turns = (env.errors / (env.cameras[..., ZOOM, None] * [15, 10])).round().clip(-1, 1).astype(int)
    return [STILL + turns @ [3, 1]]


def pistons(env) -> list[np.ndarray]:
    """Pistons to the right of the ball rise, and the rest fall. It reads the ball's place, not the pixels."""
    games = [copy.unwrapped for copy in env._envs]
    right = [[piston.position[0] + 20 > game.ball.position[0] for piston in game.pistonList] for game in games]
    return [np.where(right, 1, -1).astype(np.float32)[..., None]]


def pursuers(env) -> list[np.ndarray]:
    """Two squads of four each close in on an evader from all sides. It sees the whole map, as no pursuer does."""
    actions, game = np.zeros((len(env.living), 8), int), env._envs[0].unwrapped.env
    moves, free = np.array(game.pursuers[0].motion_range), np.argwhere(game.map_matrix == 0)  # every copy has this map
    steps = shortest_path(cdist(free, free, "cityblock") == 1)
    after = cdist((free[:, None] + moves).reshape(-1, 2), free).reshape(len(free), len(moves), -1)
    after = np.where(after.min(-1) == 0, after.argmin(-1), np.arange(len(free))[:, None])  # a wall stops a move
    for copy, chosen in zip(env._envs, actions, strict=True):
        game = copy.unwrapped.env
        ours, theirs = (
            [np.flatnonzero((free == layer.get_position(it)).all(1))[0] for it in range(layer.n_agents())]
            for layer in (game.pursuer_layer, game.evader_layer)
        )
        for squad in np.arange(8).reshape(2, 4) if theirs else ():
            places = np.take(ours, squad)
            sides = after[theirs[steps[places][:, theirs].sum(0).argmin()], :4]
            goals = sides[linear_sum_assignment(steps[places][:, sides] ** 2)[1]]
            chosen[squad] = steps[after[places], goals[:, None]].argmin(1)
    return [actions]


def _connects(board: np.ndarray, column: int, plane: int) -> bool:
    pieces = board[plane] == 1
    pieces[int(board[:2, :, column].sum()), column] = True
    lines = [*pieces, *pieces.T, *(it.diagonal(at) for it in (pieces, pieces[::-1]) for at in range(-2, 4))]
    return any(b"\1" * 4 in line.tobytes() for line in lines)


def win_or_block(observation: np.ndarray, mask: np.ndarray, agent: str) -> int:
    """OpenSpiel's connect four: take a win, or else block a loss, or else play at random."""
    legal, own = np.flatnonzero(mask), int(agent[-1])
    urgent = [column for plane in (own, 1 - own) for column in legal if _connects(observation, column, plane)]
    return urgent[0] if urgent else np.random.choice(legal)
