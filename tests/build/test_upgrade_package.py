"""`lock --upgrade-package`"""

import pytest

from tests.build.conftest import TORCH
from tests.support.package_index import torch_wheel, wheel

ANY_TORCH = TORCH.replace("==2.5.1", "<2.6")


def changes(outcome):
    assert outcome.code == 0, outcome.out
    return {change["name"]: (change["before"], change["after"]) for change in outcome.report["changes"]}


def test_one_package_moves_with_what_it_forces_and_nothing_else(project, index):
    index.add(wheel("core", "1"), wheel("idle", "1"), wheel("my-tool", "1", ["core", "idle"]))
    project.write("packages: [core, my-tool]\n", stack="").lock()
    index.add(wheel("core", "2"), wheel("idle", "2"), wheel("new", "1"), wheel("filelock", "4.0"))
    index.add(wheel("my-tool", "2", ["core>=2", "idle", "new"]))
    outcome = project.lock("--upgrade-package", "My_Tool")
    assert changes(outcome) == {"my-tool": ("1", "2"), "core": ("1", "2"), "new": (None, "1")}
    assert project.wheels["idle"]["version"] == "1"
    printed = project.envspec(
        "lock", project.spec, "--upgrade-package", "idle", "--upgrade-package", "core"
    ).out
    assert "idle: 1 -> 2" in printed
    assert "core 2: no newer release fits" in printed


def test_no_package_is_downgraded_to_make_room(project, index):
    index.add(wheel("core", "1"), wheel("tool", "0.1", ["core"]), wheel("tool", "1", ["core<2"]))
    project.write("packages: [tool]\n").lock()
    index.add(wheel("core", "1.5"), wheel("core", "2"))
    assert changes(project.lock("--upgrade-package", "core")) == {"core": ("1", "1.5")}


@pytest.mark.parametrize(("name", "torch"), [("torch", "2.5.1"), ("trainer", "2.5.1"), ("filelock", "2.4.1")])
def test_the_framework_moves_only_if_it_is_named_or_forced(project, index, name, torch):
    index.add(*torch_wheel("2.4.1", "12.1", nccl="2.20.5"), wheel("trainer", "1", ["torch"]))
    project.write("packages: [trainer]\n", TORCH.replace("2.5.1", "2.4.1")).lock()
    index.add(wheel("trainer", "2", ["torch>=2.5"]), wheel("filelock", "4.0"))
    moved = changes(project.write("packages: [trainer]\n", ANY_TORCH).lock("--upgrade-package", name))
    assert project.wheels["torch"]["version"] == torch
    assert {"trainer", "filelock"} & set(moved) == {name} - {"torch"}


def test_a_name_that_cannot_be_upgraded_leaves_the_lock_alone(project):
    assert "needs a lock" in project.lock("--upgrade-package", "numpy").out
    project.lock()
    before = project.lock_path.read_bytes()
    for flags, why in {
        ("nunpy",): "did you mean numpy",
        ("numpy==2",): "give only its name",
        ("numpy", "--upgrade"): "cannot go with",
    }.items():
        outcome = project.lock("--upgrade-package", *flags)
        assert (outcome.code, why in outcome.out) == (2, True)
    assert project.lock("--upgrade-package", "numpy", "--offline").code == 3
    assert project.lock_path.read_bytes() == before
