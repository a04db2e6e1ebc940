"""Run Flower's and Ray's own commands without their calls to the outside."""

import os
import subprocess
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from ..common.errors import UserError
from ..common.io.files import cache_folder, write_atomically

NO_RAY = 'Ray is not installed. In farmfed\'s folder: pip install ".[ray]"'


def run_offline(command: Sequence[str]) -> int:
    """Run a `flwr` or `ray` command with a home folder of its own, and return its exit status.

    Importing `common` has already switched the telemetry off.
    """
    if not find_spec("ray"):
        raise UserError(NO_RAY)
    from huggingface_hub.constants import HF_HOME

    # Ray asks cloud metadata addresses where it runs, unless this file is in the home folder.
    write_atomically((home := cache_folder().resolve() / "flower") / "ray_bootstrap_config.yaml", b"{}")
    defaults = {"FARMFED_HOME": str(home), "HF_HOME": HF_HOME}
    if command[0] == "flwr":
        # A Ray of its own, on loopback, whatever cluster runs here or once did.
        defaults |= {"RAY_ADDRESS": "local", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    overrides = dict.fromkeys(("HOME", "USERPROFILE"), str(home)) | {
        "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}",
    }
    return subprocess.call(command, env=defaults | dict(os.environ) | overrides)
