"""Choose where PyTorch computes, and in what precision."""

from functools import cache

import torch

from ...io.console import say


@cache
def best_device() -> torch.device:
    """Return the CUDA device if there is one that works, and else the CPU.

    PyTorch calls a card available even when its build has no code for it, so the card must pass a trial.
    It is then held to deterministic kernels, so that a training that is done again gives the same bits.
    """
    if not torch.cuda.is_available():
        return torch.device("cpu")
    try:
        pixel = torch.ones(1, 1, 1, 1, device="cuda")
        torch.nn.functional.conv2d(pixel, pixel).item()
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        if "no kernel image" in cause:
            cause = "it is too old, or too new, for this build of PyTorch"
        say(f"Using the CPU, since the graphics card cannot be used: {cause}.")
        # PyTorch's optimisers ask any available card for its stream, even in a step on the CPU.
        torch.cuda.is_available = lambda: False
        return torch.device("cpu")
    # An odd backbone may have a layer with no deterministic kernel, and should still train.
    torch.use_deterministic_algorithms(True, warn_only=True)
    return torch.device("cuda")


def mixed_precision(device: torch.device) -> torch.dtype | None:
    """Return the 16-bit type that the device trains in, or None if it has none of its own.

    An emulated one is slower than float32.
    """
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    has_bfloat16 = torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if has_bfloat16 else None
