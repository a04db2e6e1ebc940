"""The `farmfed` command, which gathers the subcommands for one machine."""

from . import field, photos, rewards, training, vertical
from .parsing import Commands, command_parser, run_command


def main() -> None:
    """Run `farmfed` with the process's arguments."""
    parser = command_parser("farmfed", "Try federated training on one machine, and use the models that it makes.")
    parser.epilog = "farmfed COMMAND --help shows a command's options, and --version the version."
    commands = Commands(parser)
    for family in (training, photos, field, rewards, vertical):
        family.add_commands(commands)
    run_command(parser)


if __name__ == "__main__":
    main()
