"""The errors that reach users, and the wording that they share."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Something that the user gave cannot be used. Exit status 2."""


class RunError(RuntimeError):
    """A run failed after it had started. Exit status 1."""


class EnvBreachError(RunError):
    """An env broke its contract. A fresh copy would do the same, so the run stops at once."""


class PeerLostError(Exception):
    """The actor at the other end, or the weights that it held, are gone."""


def suggest(found: object, choices: Iterable[object]) -> str:
    """A sentence that names the valid choice nearest to `found`, or all of them if none is near."""
    names = {str(choice).lower(): str(choice) for choice in choices}
    if near := get_close_matches(str(found).lower(), names, n=1):
        return f"Did you mean '{names[near[0]]}'?"
    return f"Choose from: {', '.join(names.values())}."


def describe(error: BaseException) -> str:
    """An exception on one line."""
    return " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")


# The extra of this package that installs each optional module.
EXTRAS = {
    **dict.fromkeys(["onnx", "onnxscript"], "onnx"),
    **dict.fromkeys(["lbforaging", "rware"], "gym"),
    **dict.fromkeys(["jax", "jaxmarl"], "jaxmarl"),
    **dict.fromkeys(["pymunk", "Box2D", "chess", "rlcard", "shimmy"], "pettingzoo"),
    **dict.fromkeys(["pyspiel", "open_spiel"], "spiel"),
    "vmas": "vmas",
}


def install_hint(error: BaseException) -> str:
    """How to install the optional module whose absence caused `error`, or '' if that was not the cause."""
    cause = error.__cause__ or error
    extra = EXTRAS.get((cause.name or "").partition(".")[0]) if isinstance(cause, ImportError) else None
    return f". Install it with: pip install 'marl-ray[{extra}]'" if extra else ""
