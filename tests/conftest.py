"""Keeps every test, and every process that a test starts, away from the user's home and from the network."""

import gc
import os

import pytest
from hypothesis import settings

# Tests run side by side. Threads that spin while they wait would slow each other twentyfold.
os.environ |= {"OMP_WAIT_POLICY": "PASSIVE", "OMP_NUM_THREADS": "1"}

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")
FINDINGS = {}


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    # Without this file, a Ray head asks the cloud metadata addresses where it is.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    with pytest.MonkeyPatch.context() as patch:
        for name in [
            name for name in os.environ if name.startswith(("RAY_", "AWS_", "XDG_", "MARL_RAY_", "WANDB_", "MLFLOW_"))
        ]:
            patch.delenv(name)
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_worker_niceness", "0")  # at Ray's usual 15, a test that trains beside them starves actors
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("MARL_RAY_RUNS", str(home / "runs"))
        patch.setenv("WANDB_MODE", "offline")
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        for name in (
            "WANDB_X_DISABLE_STATS",
            "WANDB_X_DISABLE_MACHINE_INFO",
            "MLFLOW_DISABLE_TELEMETRY",
            "DO_NOT_TRACK",
        ):
            patch.setenv(name, "true")
        yield home


@pytest.fixture(autouse=True)
def shared_findings(request):
    """Each toy is surveyed once, as in a sweep. A test that patches anything has trials of its own."""
    from marl_ray.launch import memo

    memo._kept = None if "monkeypatch" in request.fixturenames else FINDINGS


def pytest_collection_finish():
    gc.freeze()  # or every full collection looks through all that torch, Ray and JAX made as they loaded
