"""Running the installed commands as users do."""

import itertools
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

BIN = Path(sys.executable).parent
# A quarter of the default's weights. The demo and the model's own tests use the default.
LIGHT = {"image_size": 64, "backbone": "mobilenetv3_small_100"}
SMALL = ["--image-size", 64, "--backbone", LIGHT["backbone"], "--rounds", 5]
QUICK = [*SMALL[:4], "--recipe", "quick"]
LIMIT = 240

Processes = ExitStack
_numbers = itertools.count()


def until(condition, explain=lambda: "", seconds=LIMIT):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited in vain\n{explain()}"
        time.sleep(0.02)
    return result


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


class Process(subprocess.Popen):
    def __init__(self, command, folder, env, **settings):
        self._out, self._err = (folder / f"{next(_numbers)}.{stream}" for stream in ("out", "err"))
        with self._out.open("wb") as out, self._err.open("wb") as err:
            super().__init__(command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=out, stderr=err, **settings)

    @property
    def output(self):
        return self._out.read_text()

    @property
    def log(self):
        return self._err.read_text(errors="replace")

    def says(self, text):
        until(lambda: self.poll() is not None or text in self.log, lambda: self.log)
        assert text in self.log, self.log
        return self

    def succeeds(self):
        until(lambda: self.poll() is not None, lambda: self.log)
        assert self.returncode == 0, self.log
        assert "Traceback" not in self.log, self.log
        assert "triton" not in self.log.lower() or "import time" in self.log, self.log
        return self

    def fails(self, text):
        until(lambda: self.poll() is not None, lambda: self.log)
        assert self.returncode > 0, self.log
        assert "Traceback" not in self.log, self.log
        return self.says(text)

    def end(self):
        self.kill()
        self.wait()


class Machine:
    """One account, with its own FARMFED_HOME and working folder."""

    def __init__(self, folder, processes):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.env = os.environ | {"FARMFED_HOME": str(folder / "home"), "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
        self._processes = processes

    def start(self, *command, env=None, **settings):
        process = Process(list(map(str, command)), self.folder, self.env | (env or {}), **settings)
        self._processes.callback(process.end)
        return process

    def server(self, address, *options, **settings):
        return self.start("farm-server", "--listen", address, "--out", "run", *options, **settings)

    def client(self, data, address, *options, **settings):
        return self.start("farm-client", "--data", data, "--server", address, *options, **settings)

    def local_farm(self, name, data, address, *options):
        return self.client(data, address, "--name", name, "--out", name, *options)

    def invite(self, name):
        return self.start("farm-server", "invite", name).succeeds().output.strip()

    def model(self, folder="run"):
        return (self.folder / folder / "model.safetensors").read_bytes()
