"""The learners, as the supervisor sees them: one group that starts, reports, fails and stops as a whole."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from marl_ray.buffers.permits import Roster
from marl_ray.data.trajectory import Arrays
from marl_ray.launch.plan import Plan
from marl_ray.runtime.base import Cause, Failure, Runtime
from marl_ray.runtime.manager import ActorManager
from marl_ray.runtime.roles.learner_messages import Report, Seat, Spent, Start, Started
from marl_ray.support.values import Values


class Learners:
    def __init__(
        self, plan: Plan, runtime: Runtime, manager: ActorManager, on_failure: Callable[[Failure], None]
    ) -> None:
        self._plan, self._runtime, self._manager, self._on_failure = plan, runtime, manager, on_failure
        count = plan.config.learners
        names = [f"learner-{rank}" for rank in range(count)] if count > 1 else ["learner"]
        self._actors = [manager.spawn("learner", name, self._failed, reserve=False) for name in names]
        for actor in self._actors:
            actor.has_envs = not plan.config.has_workers

    @property
    def handles(self) -> list[object]:
        return [actor.handle for actor in self._actors]

    def start(self, start: Start, then: Callable[[Started], None]) -> None:
        """Each first says where it is and what it can use. None is told of the others until all have a place."""

        def meet(seats: list[Seat]) -> None:
            given = (seats, self._runtime.capacity.learner_threads, start)
            self._call_all("build", lambda _: given, lambda started: then(started[0]))

        self._call_all("start", lambda rank: (self._plan.learner, rank, self._runtime.gpu), meet, preliminary=True)

    def learn(self, spent: Spent, then: Callable[[], None]) -> None:
        self._call_all("learn", lambda _: (spent,), lambda _: then())

    def report(
        self, rosters: Sequence[Roster], with_snapshot: bool, changes: Values, then: Callable[[Report], None]
    ) -> None:
        self._call_all(
            "report", lambda rank: (rosters[rank], with_snapshot, changes), lambda it: then(_joined(it)), aside=True
        )

    def fetch_replay(self, then: Callable[[list[Arrays]], None]) -> None:
        """Each one's shard. Only the driver is sure to be where the run's folder is."""
        self._call_all("replay_shard", lambda _: (), then, aside=True)

    def vouch(self) -> None:
        for actor in self._actors:
            self._manager.vouch(actor)

    def abandon(self) -> None:
        for actor in self._actors:
            self._manager.abandon(actor)

    def stop(self, answers: bool = True) -> None:
        for actor in self._actors:
            self._manager.stop(actor, answers)

    def _call_all(
        self, method: str, args: Callable[[int], tuple[object, ...]], then: Callable[[list[Any]], None], **how: bool
    ) -> None:
        replies: dict[int, Any] = {}

        def answered(rank: int, reply: Any) -> None:
            if isinstance(reply, Failure):
                self._failed(Failure(Cause.DIED, "lost touch with the other learners", reply.summary))
                return
            replies[rank] = reply
            if len(replies) == len(self._actors):
                then([replies[rank] for rank in sorted(replies)])

        for rank, actor in enumerate(self._actors):
            self._manager.call(actor, method, *args(rank), then=partial(answered, rank), **how)

    def _failed(self, failure: Failure) -> None:
        self.stop(answers=False)  # the others are waiting for it
        self._on_failure(failure)


def _joined(reports: Sequence[Report]) -> Report:
    """The first learner's updates and state, with every learner's fragments."""
    first = reports[0]
    return first._replace(
        collected=[fragment for it in reports for fragment in it.collected],
        underway=[fragment for it in reports for fragment in it.underway],
    )
