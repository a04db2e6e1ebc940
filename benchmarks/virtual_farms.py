"""`quick` on maize with 500 virtual farms against ten, each from an empty cache."""

from harness import bench, parser, show, summary


def main() -> None:
    data = parser(__doc__).parse_args().data
    seconds = []
    for farms in (10, 500):
        with bench() as here:
            command, run = here.simulate(data / "maize", "--recipe", "quick", "--farms", farms)
            seconds.append(command.seconds)
            show(
                farms=farms,
                accuracy=summary(run)["accuracy"],
                seconds=seconds[-1],
                times_ten_farms=seconds[-1] / seconds[0],
                gigabytes=command.peak_gigabytes,
            )


if __name__ == "__main__":
    main()
