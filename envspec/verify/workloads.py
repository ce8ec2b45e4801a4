"""What a spec's workloads take from the machine that starts them: its folders and its variables."""

import os
import re
import shutil
from collections.abc import Sequence

from envspec.core.errors import InvalidInput
from envspec.probe.observe.interpreter import find_python
from envspec.probe.plan import PlannedWorkload
from envspec.spec.load import SpecFile
from envspec.spec.values import Volume
from envspec.verify.launch import ProbeLaunch


def with_surroundings(launch: ProbeLaunch, spec_file: SpecFile, only: Sequence[str]) -> ProbeLaunch:
    """Give the launch the volumes and the caller's variables of the workloads that will run."""
    chosen = [each for each in spec_file.spec.verify.workloads if not only or each.name in only]
    written = dict.fromkeys(Volume.parse(text) for workload in chosen for text in workload.volumes)
    volumes = [_resolve(volume, spec_file) for volume in written]
    if launch.image is None:
        folder = str(spec_file.folder.resolve())  # Outside an image, workloads start beside the spec.
        workloads = [_unmounted(each, volumes)._replace(folder=folder) for each in launch.plan.workloads]
        return launch._replace(plan=launch.plan._replace(workloads=workloads))
    passed_on = [name for workload in chosen for name, value in workload.env.items() if value is None]
    env = {name: os.environ[name] for name in passed_on if name in os.environ}
    return launch._replace(volumes=volumes, env=env)


def _resolve(volume: Volume, spec_file: SpecFile) -> Volume:
    if volume.is_named:
        return volume
    source = (spec_file.folder / os.path.expanduser(volume.source)).resolve()
    if not source.exists():
        fix = "create it, or correct the path, which is relative to the spec"
        raise InvalidInput(f"the volume {volume.source} does not exist", fix, spec_file.subject)
    return volume._replace(source=str(source))


def _unmounted(workload: PlannedWorkload, volumes: Sequence[Volume]) -> PlannedWorkload:
    """Nothing is mounted in place, so name each volume's source wherever the workload names its target."""
    sources = {volume.target: volume.source for volume in volumes if not volume.is_named}
    if not sources:
        return workload
    targets = "|".join(map(re.escape, sorted(sources, key=len, reverse=True)))
    whole_target = re.compile(rf"(?<![\w./~-])(?:{targets})(?![\w.-])")

    def translate(text: str) -> str:
        return whole_target.sub(lambda match: sources[match[0]], text)

    env = {name: translate(value) for name, value in workload.env.items()}
    return workload._replace(command=[translate(word) for word in workload.command], env=env)


def refuse_shared_python(old: ProbeLaunch, new: ProbeLaunch, only: Sequence[str]) -> None:
    """Raise unless two sides in place each run their own Python. One that both ran would always pass."""
    pythons = [_require_python("--against", old.python), _require_python("--python", new.python)]
    folders = [os.path.dirname(python) for python in pythons]
    if pythons[0] == pythons[1]:  # A side against itself shows the machine's noise.
        return
    fix = "give each side a virtual environment, and start each workload with its `python`"
    if folders[0] == folders[1]:
        raise InvalidInput(f"both Pythons are in {folders[0]}, so workloads could not tell them apart", fix)
    for workload in (each for each in new.plan.workloads if not only or each.name in only):
        program = workload.command[0]
        if os.sep in program:
            program = os.path.join(workload.folder or "", program)
        paths = {shutil.which(program, path=os.pathsep.join([each, *os.get_exec_path()])) for each in folders}
        for path in filter(None, paths):
            is_one_sides_own = len(paths) == 2 and os.path.dirname(path) in folders
            if not is_one_sides_own and _starts_a_fixed_python(path):
                raise InvalidInput(f"{workload.name} would run {path}, whatever the side", fix)


def _require_python(flag: str, name: str | None) -> str:
    path = name and find_python(name)
    if not path:
        problem = f"{flag}: {name} is not a Python or a virtual environment" if name else f"{flag} is missing"
        raise InvalidInput(problem, "give two Pythons; to compare two images, name the new one with --image")
    return os.path.abspath(path)


def _starts_a_fixed_python(program: str) -> bool:
    """Whether it is a Python, or a script that names one by its path, as an installed `torchrun` does."""
    with open(program, "rb") as stream:
        names_a_python = re.match(rb"#! *\S*/python", stream.readline(1024))
    return os.path.basename(program).startswith("python") or names_a_python is not None
