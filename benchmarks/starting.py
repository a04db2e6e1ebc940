"""The time of commands that do no work."""

from statistics import median

from harness import bench, show

COMMANDS = (
    "farmfed --help",
    "farm-server --help",
    "farm-client --help",
    "farm-server status",
    "farmfed simulate --dta",
)


def main() -> None:
    with bench() as here:
        for words in COMMANDS:
            status = 2 if words.endswith("--dta") else 0
            show(command=words, seconds=median(here.timed(*words.split(), status=status).seconds for _ in range(5)))


if __name__ == "__main__":
    main()
