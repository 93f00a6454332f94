"""Which device trains, and what it can do."""

import re
from functools import cache

import torch

from ctrkit.errors import SettingsError


def choose_device(name: str | None) -> torch.device:
    if name and not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d?))?", name):
        raise SettingsError(f"device: give cpu, cuda or cuda:N, not {name!r}")
    if name == "cpu" or not (name or torch.cuda.is_available()):
        return torch.device("cpu")
    index = torch.device(name or "cuda").index
    if not torch.cuda.is_available() or (index or 0) >= torch.cuda.device_count():
        found = torch.cuda.device_count() if torch.cuda.is_available() else 0
        raise SettingsError(f"device: there is no {name}; this PyTorch sees {found} GPUs")
    return torch.device("cuda", torch.cuda.current_device() if index is None else index)


def has_bf16(device: torch.device) -> bool:
    """Elsewhere bf16 is emulated, and many times slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def usual_precision(device: torch.device) -> str:
    return "bf16" if has_bf16(device) else "fp32"


@cache
def has_triton() -> bool:
    """Triton is missing on Windows, and needs a recent GPU, a C compiler and Python's headers."""
    try:
        from triton.runtime import driver

        return bool(driver.active.get_current_target().arch >= 80)
    except Exception:  # each lack raises its own kind
        return False
