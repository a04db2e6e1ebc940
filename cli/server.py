"""The `farm-server` command, which runs the cooperative's server and manages its invitations."""

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from ..common.config.plan import Plan
from ..common.errors import UserError
from .parsing import add_plan_options, add_verbose_option, command_parser, plan_from, run_command

if TYPE_CHECKING:
    from ..common.testset import TestSet
    from ..server.auth.identity import Identity


def main() -> None:
    """Run `farm-server` with the process's arguments."""
    parser = command_parser("farm-server", "Train one model with the farms that join, and hand it to each of them.")
    parser.usage = "%(prog)s [options] [COMMAND]"
    parser.add_argument(
        "--listen", default="[::]:8080", metavar="HOST:PORT", help="Where to listen (default: all addresses, port 8080)"
    )
    parser.add_argument("--out", type=Path, metavar="RUN", help="The run's folder (default: runs/run-N)")
    parser.add_argument("--cert", type=Path, metavar="FILE", help="Use your own PEM certificate from now on")
    parser.add_argument("--key", type=Path, metavar="FILE", help="That certificate's private key")
    parser.add_argument("--test", type=Path, metavar="PATH", help="The cooperative's own photos or rows, to score on")
    add_verbose_option(parser)
    add_plan_options(parser)
    parser.show_in_short_help("--out", "--listen", "--verbose")
    parser.set_defaults(run=_serve)

    commands = parser.add_subparsers(title="commands", description="Without one, the server runs.", metavar="COMMAND")
    invite = commands.add_parser("invite", help="Print a code that lets one farm join", prog="farm-server invite")
    invite.add_argument("name", metavar="NAME", help="What the server will call the farm")
    invite.set_defaults(run=_invite)
    revoke = commands.add_parser("revoke", help="Shut a farm out, also during a run", prog="farm-server revoke")
    revoke.add_argument("name", metavar="NAME", help="The name that the farm was invited under")
    revoke.set_defaults(run=_revoke)
    status = commands.add_parser("status", help="Show the run and the farms", prog="farm-server status")
    status.add_argument("--check", action="store_true", help="Exit with 1 if no server is running")
    status.set_defaults(run=_status)
    run_command(parser, if_stopped="The run is saved, and the same command resumes it.")


def _serve(arguments: Namespace) -> None:
    from ..common.protocol.link import parse_address

    plan = plan_from(arguments)
    address = parse_address(arguments.listen)
    from ..server.serve import serve

    identity = _identity(arguments)
    test = _test_set(arguments.test, plan) if arguments.test else None
    print(serve(plan, address, arguments.out, identity, test))


def _invite(arguments: Namespace) -> None:
    from ..common.io.console import say
    from ..server.auth.invitations import invite

    print(invite(arguments.name, _identity(arguments).pin).code())
    say(f"Send this code to {arguments.name} alone. The farm gives it once, with farm-client --invite.")


def _revoke(arguments: Namespace) -> None:
    from ..common.io.console import say
    from ..server.auth.invitations import revoke

    revoke(arguments.name)
    say(f"{arguments.name} can no longer join. A new invitation would let it in again.")


def _status(arguments: Namespace) -> None:
    from ..server.status import running_servers, status_lines

    servers = running_servers()
    print(*status_lines(servers), sep="\n")
    if arguments.check and not servers:
        raise SystemExit(1)


def _test_set(path: Path, plan: Plan) -> TestSet:
    if plan.target:
        from ..field.tables import table_test_set

        return table_test_set(path, plan)
    from ..common.data.images.catalogue import list_photos, read_photos
    from ..common.io.cache import Cache
    from ..field.evaluate import photo_test_set

    listed = list_photos(path).for_testing()
    cache = Cache()
    return photo_test_set(read_photos(listed, cache), cache)


def _identity(arguments: Namespace) -> Identity:
    from ..server.auth.identity import server_identity

    if bool(arguments.cert) != bool(arguments.key):
        raise UserError("Give --cert and --key together.")
    return server_identity((arguments.cert, arguments.key) if arguments.cert else None)


if __name__ == "__main__":
    main()
