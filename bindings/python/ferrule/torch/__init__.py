"""The ``"ferrule"`` backend of ``torch.distributed``. Importing this module registers it."""

import torch.distributed as dist

if not hasattr(dist, "BackendBase"):
    raise ImportError("the ferrule backend needs torch 2.16 or later, built with torch.distributed")

from ferrule.torch._backend import NAME, Backend

__all__ = ["register"]


def register() -> None:
    """Make ``init_process_group("ferrule")`` work. torch calls this through an entry point."""
    dist.Backend.register_backend(NAME, Backend, devices=["cpu"])


register()
