"""A GPU that Ray has reserved, but that torch cannot use."""

import torch

from marl_ray.learner.devices import why_no_gpu

OLD = "The NVIDIA driver on your system is too old (found version 12040).\nPlease update your GPU driver."


def test_torchs_own_reason_is_given(monkeypatch):
    def fail(*_, **__):
        raise RuntimeError(OLD)

    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch, "ones", fail)
    assert why_no_gpu().endswith(
        "built for CUDA 13.0, says: The NVIDIA driver on your system is too old (found version 12040)"
    )
    monkeypatch.setattr(torch.version, "cuda", None)
    assert why_no_gpu().endswith("is built without CUDA")
