"""Makes the archive of one release's stored files, which `test_released_files.py` opens in every later version.

With that release installed, and no later code, run this from the repository's root:

    PYTHONPATH=tests/support python tests/released/make_archive.py COMMIT

It runs the commands as users do, and writes COMMIT.tar.xz beside itself. That has a folder for each account, and
`answers.json` with the commands to repeat and what the release answered. Never make an old release's archive again:
if a test fails on it, then users' files no longer open.

The leaves are drawn and the tables are made up. The keys and invitations are throwaway ones, which guard nothing.
"""

import json
import re
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.numpy
from PIL import Image
from processes import Machine, Processes, free_address, until

CLASSES = ["blight", "healthy", "mildew", "rust"]
TINY = "--backbone test_efficientnet --pretrained false --image-size 64"
# The MobileViT block is most of a tiny model's bytes, so only the finished model has it.
TINIER = f"{TINY} --mobilevit false"
# With the defaults, so few photos give every class the same probability, and any model would match.
FEW = "--held-out 0.3 --penalty 100"
LEAVES = f"farmfed simulate --data leaves {FEW}"
NOISY = f"{TINIER} --classes {' '.join(CLASSES)}"
HARVESTS = "farmfed simulate --data records.csv --by site --target harvest --exclude grade"
# With a fraction, the farms differ in the last round that they trained in.
NETWORK = f"{HARVESTS} --network true --rounds 8 --fraction 0.6"
LEFT_OUT = ("cache", "running", "*.lock", "*.draft", "*.log", "[0-9]*.out", "[0-9]*.err")


def run(machine, command):
    return machine.start(*command.split()).succeeds()


def printed(machine, command):
    return json.loads(run(machine, f"{command} --json").output)


def summary(machine, folder):
    return json.loads((machine.folder / folder / "summary.json").read_text())


def draw_photos(coop, scratch):
    run(scratch, "farmfed draw drawn")
    for name in CLASSES:
        drawn = sorted(scratch.folder.glob(f"drawn/*/{name}/*.jpg"))
        shares = {f"leaves/{name}": drawn[:16], "unseen": drawn[16:18]}
        if name != "rust":
            shares[f"without-rust/{name}"] = drawn[18:26]
        for folder, files in shares.items():
            (coop.folder / folder).mkdir(parents=True, exist_ok=True)
            for file in files:
                # An untrained backbone tells close-ups apart, and not whole leaves.
                close_up = Image.open(file).resize((64, 64), box=(88, 88, 168, 168))
                close_up.save(coop.folder / folder / f"{name}-{file.name}")
    Image.new("RGB", (64, 64), "blue").save(coop.folder / "unseen" / "sky.jpg")


def make_up_records(rows, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "site": rng.choice(["brook", "dale", "fen", "heath", "moor"], rows, p=[0.35, 0.25, 0.2, 0.1, 0.1]),
            "year": rng.integers(2010, 2025, rows),
            "rain": rng.uniform(800, 1900, rows).round(1),
            "nitrogen": rng.uniform(0, 4, rows).round(2),
            "variety": rng.choice(["Amber", "Blue Star", "Comet"], rows),
        }
    )
    signal = frame.rain / 200 - (frame.nitrogen - 2.5) ** 2 + 2 * (frame.variety == "Comet")
    harvest = (signal + rng.normal(0, 0.5, rows)).round(2)
    # One farm's harvests are out of order, so that the farms' values differ.
    harvest[frame.site == "fen"] = rng.permutation(harvest[frame.site == "fen"])
    return frame.assign(
        sown=pd.to_datetime(frame.year.astype(str)) + pd.to_timedelta(rng.integers(60, 150, rows), "D"),
        rain=frame.rain.mask(rng.random(rows) < 0.1),
        harvest=harvest,
        grade=pd.cut(harvest, [-np.inf, 4, 7, np.inf], labels=["poor", "fair", "good"]),
    )


def write_tables(coop, bureau):
    records = make_up_records(300, seed=0)
    records.to_csv(coop.folder / "records.csv", index=False)
    make_up_records(300, seed=1).to_csv(coop.folder / "later-records.csv", index=False)
    new = make_up_records(10, seed=2)
    new.loc[0, ["nitrogen", "variety"]] = [9, "Dawn"]  # Outside what the farms had.
    new.to_csv(coop.folder / "new.csv", index=False)
    weather = records.groupby(["site", "year"], as_index=False).agg(warmth=("harvest", "mean"), wet=("rain", "mean"))
    for machine in (coop, bureau):
        weather.dropna().round(1).to_csv(machine.folder / "weather.csv", index=False)


def photo_models(coop):
    run(coop, f"{LEAVES} --test leaves --farms 3 --rounds 2 {TINY} --out photos")
    # The model is hard to beat on familiar photos, unless the farm names them otherwise.
    for name, renamed in (("healthy", "mildew"), ("mildew", "healthy")):
        shutil.copytree(coop.folder / "leaves" / name, coop.folder / "renamed" / renamed)
    assert printed(coop, "farmfed adapt photos renamed --out adapted")["adapted"]
    shutil.rmtree(coop.folder / "renamed")
    return {model: printed(coop, f"farmfed predict {model} unseen") for model in ("photos", "adapted")}


def next_season(coop):
    command = f"farmfed simulate --data without-rust {FEW} --farms 3 --recipe quick --start-from photos --out next"
    run(coop, command)
    answers = printed(coop, "farmfed predict next unseen")
    shutil.rmtree(coop.folder / "next")
    return {"command": command, "answers": answers}


def table_models(coop):
    run(coop, f"{HARVESTS} --privacy trusted-server --contributions true --out spring")
    run(coop, "farmfed simulate --data records.csv --by site --target grade --exclude harvest --out grades")
    run(coop, f"{NETWORK} --out network")
    return {model: printed(coop, f"farmfed predict {model} new.csv") for model in ("spring", "grades", "network")}


def rewards(coop):
    command = "farmfed rewards spring --budget 5000 --base 20%"
    amounts = printed(coop, command)
    favouring = f"{NETWORK} --favour rewards-record.json --out favouring"
    run(coop, favouring)
    drawn, by_chance = (
        [sorted(one["weights"]) for one in summary(coop, name)["rounds"]] for name in ("favouring", "network")
    )
    assert drawn != by_chance
    shutil.rmtree(coop.folder / "favouring")
    return {"command": command, "amounts": amounts, "favouring": favouring, "drawn": drawn}


def from_report(folder, pattern):
    page = folder / "report.html"
    found = page.exists() and re.search(pattern, page.read_text())
    return found[1] if found else None


def interrupted(coop, scratch, folder, command, is_time, examples=None):
    """Kills a run, and records how it ends both when it is left alone and when a copy of it is resumed."""
    command = f"{command} --out {folder}"
    process = coop.start(*command.split())
    until(lambda: is_time(process) or process.poll() is not None)
    process.end()
    run(coop, f"farmfed report {folder}")
    stage = from_report(coop.folder / folder, r"last saved at: (.+?)\.")
    assert stage, f"{folder} was not stopped in time. Try again.\n{process.log}"
    shutil.copytree(coop.folder, scratch.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(*LEFT_OUT))
    recorded = {"command": command, "stage": stage, "log": run(scratch, command).log}
    recorded["summary"] = summary(scratch, folder)
    if examples:
        run(scratch, f"{command}-whole")
        assert scratch.model(f"{folder}-whole") == scratch.model(folder)
        recorded["answers"] = printed(scratch, f"farmfed predict {folder}-whole {examples}")
    return recorded


def between_rounds(coop, scratch, folder, command, examples):
    """Stops a run late, since AdaClass has a memory only from its fourth round on."""
    recorded = interrupted(coop, scratch, folder, command, lambda process: "Round 5 of" in process.log, examples)
    del recorded["log"]
    return recorded | {"rounds_done": int(recorded["stage"].split()[1]) - 1}


def in_the_noisy_solve(coop, scratch):
    def spent():
        return from_report(coop.folder / "stopped-noisy", r"spent epsilon (\d+\.?\d*)")

    command = f"farmfed simulate --data leaves --farms 3 --epsilon 8 {NOISY}"
    recorded = interrupted(coop, scratch, "stopped-noisy", command, lambda _: float(spent() or 0) > 6.5)
    steps = re.search(r"ends after (\d+ of \d+)", recorded.pop("log"))[1]
    weights = safetensors.numpy.load(scratch.model("stopped-noisy"))["readout.weight"]
    return recorded | {"spent": spent(), "steps": steps, "readout": weights.astype(float).round(5).tolist()}


def uncollected_run(coop, hill, codes):
    """Leaves a finished run whose farm could not save the model, since a folder was in its way."""
    shutil.copy(coop.folder / "records.csv", hill.folder)
    (hill.folder / "farm-model" / "model.safetensors").mkdir(parents=True)
    address = free_address()
    options = "--farms 1 --target harvest --exclude grade --grace 0 --patience 2"
    hill.client("records.csv", address, "--invite", codes["Hill farm"], "--trust-server")
    run(coop, f"farm-server --listen {address} {options} --out uncollected").says("Still without the model")
    shutil.rmtree(hill.folder / "farm-model")


def privacy_ledger(coop, ridge, codes):
    """Leaves a farm with the ledger of one run, and records what it says after a second."""
    shutil.copytree(coop.folder / "leaves", ridge.folder / "leaves")
    options = f"--farms 1 {NOISY}"

    def spend(epsilon, *farm_options):
        address = free_address()
        server = coop.server(address, *options.split(), "--epsilon", epsilon)
        log = ridge.client("leaves", address, "--trust-server", *farm_options).succeeds().log
        server.succeeds()
        shutil.rmtree(coop.folder / "run")
        shutil.rmtree(ridge.folder / "farm-model")
        return re.search(r"spent epsilon ([\d.]+) of at most 3", log)[1]

    spend(2, "--invite", codes["Ridge farm"], "--max-epsilon", 3)
    data = ridge.folder / "home" / "data"
    kept = shutil.copytree(data, ridge.folder / "kept")
    spent = spend(1)
    shutil.rmtree(data)
    kept.rename(data)
    return {"options": options, "spent_after_one_more": spent}


def vertical_runs(coop, bureau, codes):
    train = "farmfed vertical train --data records.csv --keys site year"
    run(coop, f"{train} --target grade --exclude harvest --with weather.csv --out vertical-together")
    address = free_address()
    join = f"farmfed vertical join --data weather.csv --keys site year --server {address} --invite {codes['weather']}"
    partner = bureau.start(*join.split())
    run(coop, f"{train} --target harvest --exclude grade --partners weather --listen {address} --out vertical-apart")
    partner.succeeds()
    bureau.start(*join.split())
    return {
        "apart": printed(coop, f"farmfed vertical predict vertical-apart new.csv --listen {address}"),
        "together": printed(coop, "farmfed vertical predict vertical-together new.csv --with weather.csv"),
    }


def make_files(folder, scratch, processes):
    coop, hill, ridge, bureau = (Machine(folder / name, processes) for name in ("coop", "hill", "ridge", "bureau"))
    draw_photos(coop, scratch)
    write_tables(coop, bureau)
    codes = {name: coop.invite(name) for name in ("Hill farm", "Ridge farm", "Lake farm", "weather")}
    coop.start("farm-server", "revoke", "Lake farm").succeeds()
    uncollected_run(coop, hill, codes)
    # With a fraction, AdaClass's weights change from round to round, and so depend on its memory.
    photos = f"{LEAVES} --farms 4 --fraction 0.75 --rounds 8 --layers head {TINIER}"
    table = f"{NETWORK} --strategy feddyn --pull 0.5 --rounding 1 --favour rewards-record.json"
    return {
        "codes": codes,
        "photo_models": photo_models(coop),
        "next_season": next_season(coop),
        "table_models": table_models(coop),
        "rewards": rewards(coop),
        "stopped-photos": between_rounds(coop, scratch, "stopped-photos", photos, "unseen"),
        "stopped-table": between_rounds(coop, scratch, "stopped-table", table, "new.csv"),
        "stopped-noisy": in_the_noisy_solve(coop, scratch),
        "ledger": privacy_ledger(coop, ridge, codes),
        "vertical": vertical_runs(coop, bureau, codes),
    }


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=int(member.mtime), deep=False)


def pack(folder, archive):
    places = [str(place).encode() for place in (folder.parent, Path.cwd(), sys.prefix, "site-packages")]
    files = [file for file in sorted(folder.rglob("*")) if file.is_file()]
    # The largest dictionary lets the models share the bytes that they have in common.
    with tarfile.open(archive, "w:xz", preset=9) as tar:
        for file in files:
            name = file.relative_to(folder)
            if not any(Path(part).match(pattern) for part in name.parts for pattern in LEFT_OUT):
                assert not any(place in file.read_bytes() for place in places), f"{name} holds a local path"
                tar.add(file, name, filter=anonymous)


def main(commit):
    archive = Path(__file__).with_name(f"{commit}.tar.xz")
    if archive.exists():
        sys.exit(f"{archive} exists, and a release's files are never made again.")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "stored")
        with Processes() as processes:
            answers = make_files(folder, Machine(Path(temporary, "scratch"), processes), processes)
        (folder / "answers.json").write_text(json.dumps(answers))
        pack(folder, archive)
    print(f"{archive}: {archive.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
