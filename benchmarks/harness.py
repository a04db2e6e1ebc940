"""What the benchmarks share: running the installed commands, and measuring them."""

import argparse
import csv
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

BIN = Path(sys.executable).parent
SHARED = Path(__file__).resolve().parents[2] / "shared"


def parser(description: str | None) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description)
    made.add_argument("--data", type=Path, default=SHARED / "data", help="holds CROP/train and CROP/test")
    return made


class Command(subprocess.Popen[bytes]):
    def __init__(self, words: Sequence[object], home: Path, log: Path) -> None:
        self.log = log
        self.started = time.perf_counter()
        self.seconds = self.peak_gigabytes = 0.0
        env = os.environ | {"FARMFED_HOME": str(home), "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
        with log.open("wb") as err, log.with_suffix(".out").open("wb") as out:
            super().__init__(list(map(str, words)), cwd=log.parent, env=env, stdout=out, stderr=err)

    @property
    def output(self) -> str:
        return self.log.with_suffix(".out").read_text().strip()

    def finish(self, status: int = 0) -> str:
        """Its standard output."""
        _, ending, usage = os.wait4(self.pid, 0)
        self.returncode = os.waitstatus_to_exitcode(ending)
        self.seconds = time.perf_counter() - self.started
        self.peak_gigabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
        if self.returncode != status:
            sys.exit(f"{self.args} failed:\n{self.log.read_text()[-3000:]}")
        return self.output

    def await_line(self, text: str, seconds: float = 1800) -> None:
        deadline = time.monotonic() + seconds
        while text not in self.log.read_text() + self.output:
            if time.monotonic() > deadline or self.poll() is not None:
                sys.exit(f"{self.args} never said {text!r}:\n{self.log.read_text()[-3000:]}")
            time.sleep(0.02)


class Bench:
    """A scratch folder, so every cache starts empty."""

    def __init__(self, folder: Path, running: ExitStack) -> None:
        self.folder = folder
        self._running = running
        self._count = 0

    def start(self, *words: object, home: str = "home") -> Command:
        self._count += 1
        command = Command(words, self.folder / home, self.folder / f"{self._count}.log")
        self._running.callback(command.kill)
        return command

    def timed(self, *words: object, home: str = "home", status: int = 0) -> Command:
        (command := self.start(*words, home=home)).finish(status)
        return command

    def deploy(self, farms: dict[str, Path], *plan: object, own: Sequence[object] = ()) -> list[Command]:
        """A real server, which saves in `run`, and then a real farm for each folder, each to its end."""
        address = free_address()
        commands = [
            self.start("farm-server", "--listen", address, "--out", "run", "--farms", len(farms), *plan, home="real")
        ]
        for name, data in farms.items():
            options = ["--data", data, "--name", name, "--out", f"model-{name}", *own]
            commands.append(self.start("farm-client", "--server", address, *options, home="real"))
        for command in commands:
            command.finish()
        return commands

    def simulate(self, crop: Path, *options: object, home: str = "home") -> tuple[Command, Path]:
        data = ["--data", crop / "train", "--test", crop / "test"]
        command = self.timed("farmfed", "simulate", *data, *options, home=home)
        return command, self.folder / command.output

    def json(self, *words: object) -> Any:  # noqa: ANN401
        return json.loads(self.start("farmfed", *words, "--json").finish())

    def manifest(self, name: str, rows: Iterable[Sequence[object]], columns: Sequence[str] = ("file", "label")) -> Path:
        with (path := self.folder / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([columns, *rows])
        return path

    def farm_folders(self, photos: Path, run: Path) -> dict[str, Path]:
        """A simulated run's partition, as real folders."""
        partition = json.loads((run / "partition.json").read_text())
        for farm, files in partition.items():
            for file in files:
                (self.folder / farm / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(photos / file, self.folder / farm / file)
        return {farm: self.folder / farm for farm in partition}


@contextmanager
def bench() -> Iterator[Bench]:
    with tempfile.TemporaryDirectory(prefix="farmfed-bench-") as folder, ExitStack() as running:
        yield Bench(Path(folder), running)


def labelled(folder: Path) -> list[tuple[Path, str]]:
    return [(path.resolve(), path.parent.name) for path in sorted(folder.glob("*/*"))]


def summary(run: Path) -> dict[str, Any]:
    return json.loads((run / "summary.json").read_text())


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def show(**figures: object) -> None:
    rounded = {name: float(f"{value:.4g}") if isinstance(value, float) else value for name, value in figures.items()}
    print(json.dumps(rounded), flush=True)
