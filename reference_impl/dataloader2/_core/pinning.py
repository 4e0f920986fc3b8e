"""Pinned memory, by the rules of torch's DataLoader."""

import torch


def why_not_pinned() -> str | None:
    """None if memory can be pinned for the current accelerator."""
    if not torch.accelerator.is_available():
        return "there is no accelerator"
    accelerator = torch.accelerator.current_accelerator()
    return "MPS does not support it" if accelerator is not None and accelerator.type == "mps" else None
