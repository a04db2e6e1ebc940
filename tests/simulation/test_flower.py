import json
import shutil
import subprocess

import pytest
from records import harvests, learnt, saved
from repository import ROOT

ON_RAY = """
set -e
ip link set lo up
export RAY_TMPDIR=$(mktemp -d /tmp/rXXX)
trap 'rm -rf "$RAY_TMPDIR"' EXIT
farmfed offline flwr run "$1" --stream --federation-config num-supernodes=3 \
    --run-config "data='$PWD/all.csv' plan='$PWD/plan.toml' out='$PWD/flower'"
node="--num-cpus 1 --node-ip-address 127.0.0.1 --object-store-memory 100000000"
farmfed offline ray start --head --port 6380 --include-dashboard false $node
farmfed offline ray start --address 127.0.0.1:6380 $node
farmfed study study.toml --ray 127.0.0.1:6380 --out spread
farmfed offline ray status --address 127.0.0.1:6380
"""


def test_flowers_simulation_and_a_ray_cluster_give_the_same_results(machine, tmp_path):
    """In namespaces with loopback alone, whose processes all end with the script."""
    isolated = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
    if not (shutil.which("unshare") and shutil.which("ip")) or subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("network namespaces cannot be made here")
    user = machine()
    model, _ = learnt(saved(harvests(), user.folder / "all.csv"), farms=3)
    (user.folder / "plan.toml").write_text('target = "harvest"')
    (user.folder / "study.toml").write_text(
        'data = "all.csv"\nreferences = ["pooled"]\nplan = {target = "harvest", farms = 3}'
    )
    script = user.start(*isolated, "bash", "-c", ON_RAY, "-", ROOT)
    assert script.wait(300) == 0, script.log
    assert user.model("flower") == model.to_bytes()
    assert script.output.count(" 1 node_") == 2
    assert model.to_bytes() in {path.read_bytes() for path in (user.folder / "spread").glob("runs/*/*.safetensors")}
    assert len([json.loads(path.read_text()) for path in (user.folder / "spread").glob("runs/*/summary.json")]) == 6
