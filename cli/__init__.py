"""The commands' argument parsing and printing.

Commands import their work late, so that help and mistakes are instant.
"""

import gc
import logging
import os
import sys

# Set before the libraries load. Farms and a server may share a machine, where idle threads must not spin for long.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")
os.environ.setdefault("KMP_BLOCKTIME", "1")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("HF_HUB_VERBOSITY", "error")
# No command compiles kernels. PyTorch would load Triton all the same, which then reports leaks as the command exits.
sys.modules.setdefault("triton", None)  # pyright: ignore[reportArgumentType]
logging.getLogger("torch.utils.flop_counter").disabled = True
# Importing PyTorch makes a million objects that all stay, and by default the collector searches them again and again.
gc.set_threshold(50_000)
