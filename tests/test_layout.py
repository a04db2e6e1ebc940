import ast
import subprocess
import sys

import pytest
from repository import ROOT

from farmfed.common.config.plan import Plan

MAY_IMPORT = {
    "common": set(),
    "strategies": {"common"},
    "field": {"common"},
    "client": {"common", "strategies"},
    "server": {"common", "strategies"},
}


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_packages_import_only_what_they_may(package):
    imported = set()
    for path in (ROOT / package).rglob("*.py"):
        folder = path.relative_to(ROOT).parts[:-1]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                imported.add([*folder[: len(folder) - node.level + 1], *(node.module or "").split(".")][0])
            elif isinstance(node, ast.Import | ast.ImportFrom):
                assert "farmfed" not in ast.unparse(node), f"{path} must import relatively"
    assert "common" in imported
    assert imported <= MAY_IMPORT[package] | {package}


def test_parsing_arguments_loads_no_heavy_library():
    script = "import sys, farmfed.cli.farmfed, farmfed.cli.server, farmfed.cli.client; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "flwr", "numpy"} & set(loaded)


def test_the_manual_has_every_plan_key():
    page = (ROOT / "docs" / "plan.md").read_text()
    for key, field in Plan.model_fields.items():
        assert any(line.startswith(f"| `{key}` |") and field.description in line for line in page.splitlines()), key
