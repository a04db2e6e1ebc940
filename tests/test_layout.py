"""The design that the folders show, which `docs/architecture.md` describes."""

import ast
import graphlib
import subprocess
import sys
import tomllib
from collections import Counter

import pytest
from repository import ROOT

from farmfed.common.config.plan import Plan

SETUPTOOLS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
FILES = [path.relative_to(ROOT) for top in SETUPTOOLS["package-dir"].values() for path in (ROOT / top).rglob("*.py")]
MODULES = {".".join(file.with_suffix("").parts).removesuffix(".__init__"): file for file in FILES}
TREES = {module: ast.parse((ROOT / file).read_text()) for module, file in MODULES.items()}
MAY_IMPORT = {
    "common": set(),
    "strategies": {"common"},
    "field": {"common"},
    "client": {"common", "strategies"},
    "server": {"common", "strategies"},
}
MAY_IMPORT["simulation"] = MAY_IMPORT["vertical"] = {*MAY_IMPORT, "simulation", "vertical"}
MAY_IMPORT["api"] = set(MAY_IMPORT)


def imports_of(module):
    """The project's modules that one imports anywhere: at its top, in a function, or for type checking."""
    folder = MODULES[module].parts[:-1]
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.ImportFrom) and node.level:
            source = ".".join([*folder[: len(folder) - node.level + 1], *filter(None, [node.module])])
            yield from (name if (name := f"{source}.{one.name}") in MODULES else source for one in node.names)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            assert "farmfed" not in ast.unparse(node), f"{module} must import relatively"


IMPORTS = {module: set(imports_of(module)) for module in MODULES}


def top(module):
    return module.partition(".")[0]


def within(package):
    return [module for module in MODULES if f"{module}.".startswith(f"{package}.")]


def reached_from(modules):
    reached = set()
    while fresh := set(modules) - reached:
        reached |= fresh
        modules = set().union(*(IMPORTS[module] for module in fresh))
    return reached


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_packages_import_only_what_they_may(package):
    imported = {top(other) for module in within(package) for other in IMPORTS[module]}
    assert "common" in imported
    assert imported <= MAY_IMPORT[package] | {package}


def test_there_are_no_import_circles():
    assert set(graphlib.TopologicalSorter(IMPORTS).static_order()) == set(MODULES)


def test_no_folder_has_more_than_twelve_loose_modules():
    sizes = Counter(file.parent for file in FILES if file.name != "__init__.py")
    assert {folder: size for folder, size in sizes.items() if size > 12} == {}


def test_common_holds_only_what_two_folders_need():
    needed = Counter()
    for package in {top(module) for module in MODULES} - {"common"}:
        needed.update(reached_from(o for module in within(package) for o in IMPORTS[module] if top(o) == "common"))
    modules = [module for module in within("common") if MODULES[module].name != "__init__.py"]
    assert [module for module in modules if needed[module] < 2] == []


def test_the_summing_layer_knows_no_particular_request_task_or_stage():
    reached = reached_from(within("server.aggregation"))
    assert reached & {*within("common.protocol.requests"), *within("server.stages"), *within("server.tasks")} == {
        "common.protocol.requests.control",
        "common.protocol.requests.secagg",
    }


def test_no_two_public_classes_share_a_name():
    names = Counter(node.name for tree in TREES.values() for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []


def test_every_package_is_installed():
    assert {f"farmfed.{'.'.join(file.parts[:-1])}" for file in FILES} == set(SETUPTOOLS["packages"])


def test_parsing_arguments_loads_no_heavy_library():
    script = "import sys, farmfed.cli.farmfed, farmfed.cli.server, farmfed.cli.client; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "flwr", "numpy"} & set(loaded)


def test_the_manual_has_every_plan_key():
    page = (ROOT / "docs" / "plan.md").read_text()
    for key, field in Plan.model_fields.items():
        assert any(line.startswith(f"| `{key}` |") and field.description in line for line in page.splitlines()), key
