"""Checkpoints: a folder with safetensors files and a JSON manifest, made visible by one rename."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from safetensors.numpy import load, save

from marl_ray.data.checkpoint import FORMAT, Checkpoint, Snapshot
from marl_ray.data.spec import Spec
from marl_ray.data.stage import Stage
from marl_ray.runs.migrations import migrate_manifest, migrate_tensors
from marl_ray.support.errors import InputError, describe

MANIFEST, POLICY, LEARNER = "manifest.json", "policy.safetensors", "learner.safetensors"
REPLAY, LADDER = "replay.safetensors", "ladder.safetensors"
PLAYED = (MANIFEST, POLICY, LEARNER, LADDER)  # the files that are read unless a run resumes
LATEST, BEST, UNFINISHED = "step-", "best-", ".unfinished-"


class DamagedCheckpointError(InputError):
    pass


def write_file(file: Path, data: bytes) -> None:
    """Replace `file` in one step, and only once its bytes are on the disk."""
    draft = file.with_name(UNFINISHED + file.name)
    with draft.open("wb") as stream:
        stream.write(data)
        stream.flush()
        os.fsync(stream.fileno())
    draft.replace(file)


def write_checkpoint(folder: Path, checkpoint: Checkpoint, kind: str, keep: int) -> None:
    """Add `checkpoint` to a run's checkpoints/ as LATEST or BEST, then drop all but `keep` of that kind."""
    snapshot = checkpoint.snapshot
    files = {POLICY: save(snapshot.policy), LEARNER: save(snapshot.learner)}
    if checkpoint.ladder:
        files[LADDER] = save(dict(checkpoint.ladder))
    manifest = {
        "format": FORMAT,
        "version": snapshot.version,
        "env_steps": snapshot.env_steps,
        "stage": snapshot.stage._asdict(),
        "counters": checkpoint.counters,
        "evaluation_score": checkpoint.evaluation_score,
        "head": checkpoint.head,
        "samples": checkpoint.samples,
        "config": checkpoint.config,
        "spec": checkpoint.spec.to_json(),
        "sha256": {name: hashlib.sha256(data).hexdigest() for name, data in files.items()},
    }
    target = folder / f"{kind}{snapshot.env_steps:012d}"
    draft = folder / (UNFINISHED + target.name)
    try:
        draft.mkdir(parents=True, exist_ok=True)
        for name, data in (files | {MANIFEST: json.dumps(manifest, indent=1).encode()}).items():
            write_file(draft / name, data)
        _remove(target)
        draft.rename(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    for old in [path for path in newest_first(folder, kind) if path != target][keep - 1 :]:
        _remove(old)


def _remove(checkpoint: Path) -> None:
    if checkpoint.exists():  # out of sight first, so that nobody finds half of it
        shutil.rmtree(checkpoint.rename(checkpoint.with_name(f"{UNFINISHED}old-{checkpoint.name}")))


def newest_first(folder: Path, kind: str) -> list[Path]:
    return sorted(folder.glob(f"{kind}*"), reverse=True)


def read_checkpoint(folder: Path, with_replay: bool = False) -> Checkpoint:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] > FORMAT:
            raise InputError(
                f"the checkpoint {folder} has format {manifest['format']}, and this release reads up to {FORMAT}. "
                "Upgrade marl_ray."
            )
        arrays, stored, manifest = {}, manifest["format"], migrate_manifest(manifest)
        optional = [name for name in [LADDER] + [REPLAY] * with_replay if name in manifest["sha256"]]
        for name in [POLICY, LEARNER, *optional]:
            data = (folder / name).read_bytes()
            if hashlib.sha256(data).hexdigest() != manifest["sha256"][name]:
                raise DamagedCheckpointError(f"the checkpoint {folder} is damaged: {name} fails its checksum.")
            arrays[name] = migrate_tensors(load(data), stored)
        counts = manifest["version"], manifest["env_steps"]
        snapshot = Snapshot(
            arrays[POLICY], arrays[LEARNER], *counts, arrays.get(REPLAY, {}), Stage(**manifest["stage"])
        )
        spec = Spec.from_json(manifest["spec"])
        head, counters, score = (manifest[key] for key in ("head", "counters", "evaluation_score"))
        ladder = arrays.get(LADDER, {})
        return Checkpoint(
            snapshot, manifest["config"], spec, head, counters, score, ladder, manifest["samples"], stored
        )
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DamagedCheckpointError(f"the checkpoint {folder} is damaged: {describe(error)}.") from None


def read_newest(
    folder: Path, kind: str, on_damage: Callable[[Path, str], None], with_replay: bool = False
) -> Checkpoint | None:
    """The newest whole checkpoint of a kind, or None if there are none at all.

    Damaged ones that are newer are reported, unless all are damaged, which is an error.
    """
    damaged: list[tuple[Path, DamagedCheckpointError]] = []
    for path in newest_first(folder, kind):
        try:
            checkpoint = read_checkpoint(path, with_replay)
        except DamagedCheckpointError as error:
            damaged.append((path, error))
            continue
        for passed, why in damaged:
            on_damage(passed, f"{why} Using {path.name} instead.")
        return checkpoint
    if damaged:
        raise damaged[0][1]
    return None
