"""`camera_tracking`: four pan/tilt/zoom cameras follow a walker among pillars (Li et al. 2020).

It is a light stand-in for the paper's Unreal scenes. Every episode draws a new layout. `camera_world` has the rules.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from gymnasium import spaces
from pydantic import Field

from marl_ray.data.spec import Group, Spec
from marl_ray.data.status import Status
from marl_ray.data.trajectory import VECTOR, Step
from marl_ray.envs.base import BatchedEnv
from marl_ray.envs.native import camera_world as world
from marl_ray.envs.native.camera_world import CAMERAS, HEIGHT, PITCH, REACH, STILL, WIDTH, YAW, ZOOM
from marl_ray.envs.native.canvas import Canvas
from marl_ray.support.settings import Count, Settings, Whole

COLOURS = [(70, 110, 215), (230, 150, 30), (60, 170, 90), (150, 80, 190)]


class CameraOptions(Settings):
    obstacles: Whole = Field(4, le=12)
    max_cycles: Count = 500
    geometry: bool = False  # the pose branch's stage: no images, 1 to 3 cameras blind, and the rest aimed exactly
    reveal: bool = (
        False  # put in the observation whether the walker is visible, to measure what a perfect gate is worth
    )


class CameraTracking(BatchedEnv):
    """A camera's pose is its position from the cameras' centroid, the sine and cosine of its yaw and of its pitch, its
    zoom, and a bit that says that it sees the walker. That bit stays 0 without `geometry` or `reveal`.

    Actions 0 to 8 are 3 * (yaw right, none, left) + (pitch down, none, up); 9 zooms in and 10 out. The label `visible`
    is 1 where the walker is in view and not hidden.
    """

    def __init__(self, count: int, **given: object) -> None:
        options = self.options = CameraOptions.parse(given, "env_kwargs.")
        pose, image = spaces.Box(-2, 2, (9,)), spaces.Box(0, 255, (HEIGHT, WIDTH, 3), np.uint8)
        seen = pose if options.geometry else spaces.Dict(image=image, pose=pose)
        agents = tuple(f"camera_{index}" for index in range(CAMERAS))
        group = Group("camera", agents, seen, spaces.Discrete(11), masked=options.geometry, interchangeable=True)
        self.spec = Spec((group,), native=True, horizon=options.max_cycles)
        self.cameras = np.zeros((count, CAMERAS, 6))  # x, y, height, yaw, pitch, zoom
        self.pillars = np.zeros((count, 0 if options.geometry else options.obstacles, 4))  # x, y, radius, shade
        self.walkers = np.zeros((count, 6))  # x, y, the x and y that it makes for, its speed, steps until it turns
        self.errors = np.zeros((count, CAMERAS, 2))  # of yaw and of pitch, in degrees
        self._hidden, self._blind = np.zeros((2, count, CAMERAS), bool)
        self._ages, self._streams = np.zeros(count, np.int64), np.zeros(count, np.uint64)

    def reset(self, seeds: Sequence[int], out: Step) -> None:
        self._streams[:] = seeds
        self.step([np.full((len(seeds), CAMERAS), STILL)], np.ones(len(seeds), bool), out)

    def step(self, actions: Sequence[np.ndarray], restart: np.ndarray, out: Step) -> None:
        options, (group,), cameras = self.options, out.groups, self.cameras
        scene = (cameras, self.pillars, self.walkers)
        found = (self.errors, self._hidden, group.rewards)
        world.step_all(actions[0], restart, options.geometry, scene, self._blind, self._streams, found)
        self._ages = np.where(restart, 0, self._ages + 1)
        out.status[self._ages >= options.max_cycles] = Status.TRUNCATED
        group.status[:] = out.status[:, None]
        visible = ~self._blind if options.geometry else self._in_view() & ~self._hidden
        pose, angles = group.observations[VECTOR], np.radians(cameras[..., [YAW, PITCH]])
        pose[..., :3] = (cameras[..., :3] - cameras[..., :3].mean(1, keepdims=True)) / (REACH / 2)
        pose[..., 3:7:2], pose[..., 4:7:2], pose[..., 7] = np.sin(angles), np.cos(angles), cameras[..., ZOOM]
        pose[..., 8] = visible & (options.geometry or options.reveal)
        if "visible" in group.labels:
            group.labels["visible"][:] = visible[..., None]
        if group.masks is None:
            world.photograph(scene, group.observations["image_0"])
        else:
            group.masks[..., 9:], group.masks[visible], group.masks[..., STILL] = False, False, True

    def metrics(self) -> Mapping[str, np.ndarray]:
        """Over all camera-steps or, in the geometry stage, over the blind cameras'."""
        measured = {"success_rate": self._in_view(), "angle_error": np.abs(self.errors).mean(-1)}
        if self.options.geometry:
            return {name: np.where(self._blind, values, np.nan) for name, values in measured.items()}
        return measured | {"hidden": self._hidden}

    def render(self, copy: int) -> np.ndarray:
        """The scene from above, beside each camera's image in a frame of its colour."""
        canvas, scene = Canvas(-REACH, REACH, -REACH, REACH, 416), (self.cameras, self.pillars, self.walkers)
        for (x, y, _, yaw, _, zoom), colour in zip(self.cameras[copy], COLOURS, strict=True):
            edges = np.radians(yaw + np.array([-45, 45]) * zoom)
            canvas.polygon([(x, y), *((x + 40 * np.cos(it), y + 40 * np.sin(it)) for it in edges)], (*colour, 36))
            canvas.disc((x, y), 0.35, colour)
        for x, y, radius, _ in self.pillars[copy]:
            canvas.disc((x, y), radius, (120, 120, 120))
        canvas.disc(self.walkers[copy, :2], 0.4, world.WALKER)
        images = np.zeros((1, CAMERAS, HEIGHT, WIDTH, 3), np.uint8)
        world.photograph(tuple(part[copy : copy + 1] for part in scene), images)
        frames = np.array(COLOURS, np.uint8)[:, None, None].repeat(4 * HEIGHT + 8, 1).repeat(4 * WIDTH + 16, 2)
        frames[:, 4:-4, 8:-8] = images[0].repeat(4, 1).repeat(4, 2)
        return np.concatenate([canvas.picture(), np.concatenate(list(frames))], 1)

    def _in_view(self) -> np.ndarray:
        return (np.abs(self.errors) / (45, 30)).max(-1) <= self.cameras[..., ZOOM]
