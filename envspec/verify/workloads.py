"""What a spec's workloads take from the machine that starts them: its folders and its variables."""

import os
import re
from collections.abc import Sequence

from envspec.core.errors import InvalidInput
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
