"""Holds one role, and turns its exceptions into replies."""

import traceback
from collections.abc import Callable, Generator
from typing import Any

from marl_ray.runtime.base import Cause, Failure, RoleName, Wire
from marl_ray.support.errors import InputError, PeerLostError, RunError, describe
from marl_ray.support.user_code import find_member

# A role is imported once the supervisor starts it, so that its actor answers as soon as it is placed.
ROLES: dict[RoleName, str] = {
    "learner": "marl_ray.runtime.roles.learner:LearnerRole",
    "worker": "marl_ray.runtime.roles.worker:WorkerRole",
    "evaluator": "marl_ray.runtime.roles.evaluator:EvaluatorRole",
}
UNFINISHED = object()


class Host:
    def __init__(self, role: RoleName, wire: Wire) -> None:
        self.role, self._wire = role, wire
        self._role: Any = None

    def call(self, method: str, *args: object) -> Any:
        """The reply, or a Failure. A loop runs to its end."""
        advance = self.begin(method, *args)
        while (reply := advance()) is UNFINISHED:
            pass
        return reply

    def begin(self, method: str, *args: object) -> Callable[[], Any]:
        """A function that takes the call one turn further, and gives UNFINISHED or the reply."""
        turns = self._turns(method, args)

        def advance() -> Any:
            try:
                next(turns)
            except StopIteration as end:
                return end.value
            except PeerLostError as error:
                return Failure(Cause.PEER_LOST, str(error))
            except (InputError, RunError) as error:
                return Failure(Cause.FATAL, str(error), bad_input=isinstance(error, InputError))
            except SystemExit as error:
                if hasattr(error, "ray_terminate_msg"):  # Ray's own way to end an actor
                    raise
                return Failure(Cause.RAISED, f"called sys.exit({error.code!r})", traceback.format_exc())
            except Exception as error:
                return Failure(Cause.RAISED, f"raised {describe(error)}", traceback.format_exc())
            return UNFINISHED

        return advance

    def _turns(self, method: str, args: tuple[object, ...]) -> Generator[None, None, Any]:
        if method == "ping":
            return None
        if method == "start":
            self._role = find_member(ROLES[self.role])(self._wire)
        reply = getattr(self._role, method)(*args)
        return (yield from reply) if isinstance(reply, Generator) else reply
