import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from photo_runs import run
from properties import seeds

from farmfed.common.data.tables.cells import csv_bytes
from farmfed.simulation.data.partition import dirichlet_partition


@given(seeds, st.integers(1, 25), st.floats(0.01, 100))
def test_a_partition_assigns_every_row_once_and_keeps_groups_whole(seed, farms, alpha):
    rng = np.random.default_rng(seed)
    labels = list(rng.choice(list("abc"), 120))
    groups = np.concatenate([np.arange(30), rng.integers(30, size=90)])
    partition = dirichlet_partition(labels, groups, farms, alpha, seed)
    assert sorted(row for rows in partition.values() for row in rows) == list(range(120))
    assert len(partition) == farms
    assert all(partition.values())
    assert sum(len(set(groups[rows])) for rows in partition.values()) == 30
    assert partition == dirichlet_partition(labels, groups, farms, alpha, seed)


def test_a_low_alpha_makes_farms_unlike():
    labels = np.repeat(list("abcde"), 400)

    def commonest_share(alpha):
        partition = dirichlet_partition(list(labels), np.arange(len(labels)), 5, alpha, 0)
        return np.mean([np.unique(labels[r], return_counts=True)[1].max() / len(r) for r in partition.values()])

    assert commonest_share(100) < 0.3 < 0.5 < commonest_share(0.1)


def test_a_manifest_gives_a_farm_to_each_group(leaves, tmp_path, capsys):
    files = sorted(leaves.glob("train/*/*"))
    spelt = {"rust": ["Rust", "rusts", "roya"]}
    rows = [
        (str(file), spelt.get(file.parent.name, [file.parent.name] * 3)[n % 3], ["../north", "south"][n % 2], n % 24)
        for n, file in enumerate(files)
    ]
    (tmp_path / "photos.csv").write_bytes(csv_bytes([("file", "label", "Plot", "plant"), *rows]))
    _, summary = run(tmp_path / "photos.csv", by="plot", recipe="quick", aliases={"ROYA": "Rust"})
    assert "'Rust' and 'rusts' look alike" in capsys.readouterr().err.partition("Starting")[0]
    assert summary["classes"] == ["blight", "healthy", "mildew", "Rust", "rusts"]
    assert {farm: about["examples"] for farm, about in summary["farms"].items()} == {"../north": 72, "south": 72}
    assert summary["scored_examples"] == 2 * 2 * 6, "two whole plants of each plot"
