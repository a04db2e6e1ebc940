"""The subcommands for a farm's own data: `check`, `adapt` and `cache`."""

import json
import shutil
from argparse import Namespace
from pathlib import Path

from ..common.errors import UserError
from . import tables
from .parsing import DATA, MODEL, PHOTOS, Commands, add_layout_option


def add_commands(commands: Commands) -> None:
    """Add this module's subcommands to `farmfed`."""
    check = commands.add(_check, "Find unreadable, copied, blurred, dark and mislabelled photos, or a table's faults")
    check.add_argument("path", type=Path, metavar="PATH", help=DATA)
    check.add_argument("--labels", action="store_true", help="Also look for wrong labels, which takes longer")
    check.add_argument("--model", type=Path, help="Also find the photos that are unlike this model's")
    check.add_argument("--sheet", type=Path, metavar="FILE.html", help="The contact sheet (default: in the cache)")

    adapt = commands.add(_adapt, "Tune a shared model to this farm's photos, on this machine alone")
    adapt.add_argument("model", type=Path, metavar="MODEL", help=MODEL)
    data = adapt.add_mutually_exclusive_group(required=True)
    data.add_argument("path", type=Path, nargs="?", metavar="PATH", help=PHOTOS)
    data.add_argument("--data", type=Path, metavar="PATH", help="The same, as farm-client takes it")
    adapt.add_argument(
        "--out", type=Path, default=Path("adapted-model"), metavar="DIR", help="For the model (default: adapted-model)"
    )
    for parser in (check, adapt):
        parser.add_argument("--json", action="store_true", help="Print JSON")
        add_layout_option(parser)

    cache = commands.add(_cache, "Show the cache's place and size")
    cache.add_argument("--clear", action="store_true", help="Empty it; models and invitations are not in it")


def _check(arguments: Namespace) -> None:
    from ..common.data.images.manifest import holds_records

    if holds_records(arguments.path):
        tables.check(arguments)
    else:
        _check_photos(arguments)


def _check_photos(arguments: Namespace) -> None:
    from ..client.tools.check import check
    from ..client.tools.sheet import contact_sheet, summary_lines
    from ..common.data.images.catalogue import list_photos
    from ..common.io.cache import Cache
    from ..common.io.console import printable, say
    from ..common.io.files import cache_folder, refuse_writing_inside, require_suffix, write_atomically
    from ..common.io.hashing import short_hash
    from ..common.model.file import load_photo_model

    listing = list_photos(arguments.path, arguments.layout)
    sheet = arguments.sheet or cache_folder() / "checks" / f"{short_hash(bytes(arguments.path.resolve()))[:8]}.html"
    require_suffix(sheet, ".html")
    refuse_writing_inside(arguments.path, sheet, "--sheet")
    say(*listing.notes)
    findings = check(
        listing, Cache(), labels=arguments.labels, model=arguments.model and load_photo_model(arguments.model)
    )
    lines = map(printable, summary_lines(findings))
    print(json.dumps(findings.as_json(), indent=1) if arguments.json else "\n".join(lines), flush=True)
    write_atomically(sheet, contact_sheet(arguments.path, findings))
    say("", f"Look at them: {sheet.resolve().as_uri()}")
    if not arguments.labels:
        say("For wrong labels, add --labels.")


def _adapt(arguments: Namespace) -> None:
    from ..common.data.images.catalogue import list_photos, read_photos
    from ..common.io.cache import Cache
    from ..common.io.console import say
    from ..common.io.files import refuse_writing_inside
    from ..common.model.file import load_photo_model
    from ..common.model.store import save_model
    from ..server.checkpoint import SUMMARY_FILE

    data = arguments.data or arguments.path
    model = load_photo_model(arguments.model)
    cache = Cache()
    refuse_writing_inside(data, arguments.out)
    if (arguments.out / SUMMARY_FILE).exists() or arguments.out.is_file():
        raise UserError(f"{arguments.out} is a finished run or a file, and is never overwritten. Choose another --out.")
    photos = read_photos(list_photos(data, arguments.layout).for_learning(), cache)
    from ..client.tools.adapt import adapt  # Importing PyTorch takes seconds, so mistakes are reported first.

    result = adapt(model, photos, cache)
    out = save_model(result.model, arguments.out).parent
    say(f"Before: {result.before}.", f"After:  {result.after}, each held out in turn.")
    if result.is_adapted:
        say("Keeping the adapted model. A photo that was given a disease which this farm lacks still gets it.")
    else:
        say("Keeping the model as it was. If it has already learnt from these photos, adapt with newer ones.")
    report = {"adapted": result.is_adapted, "before": result.before.model_dump(), "after": result.after.model_dump()}
    print(json.dumps(report | {"out": str(out)}, indent=1) if arguments.json else out)


def _cache(arguments: Namespace) -> None:
    from ..common.io.cache import cache_limit
    from ..common.io.files import cache_folder

    if arguments.clear and cache_folder().exists():
        shutil.rmtree(cache_folder())
    size = sum(path.stat().st_size for path in cache_folder().rglob("*") if path.is_file())
    print(f"{cache_folder()}: {size / 1e9:.2f} GB of at most {cache_limit() / 1e9:g} GB")
