"""Choose where PyTorch computes, and in what precision."""

import torch


def best_device() -> torch.device:
    """Return the CUDA device if there is one, and else the CPU."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def mixed_precision(device: torch.device) -> torch.dtype | None:
    """Return the 16-bit type that the device trains in, or None if it has none of its own.

    An emulated one is slower than float32.
    """
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    has_bfloat16 = torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if has_bfloat16 else None
