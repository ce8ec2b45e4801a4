"""A run as a baseline: its samples, and the hardware and stack that gave them."""

import math
import os
import time
from typing import Dict, Optional

from ...core.privacy import shown_command
from ...core.variables import SET_FOR_EACH_RUN
from ...core.wording import FRAMEWORK_TITLES
from ..baseline import KIND, SCHEMA, Baseline, Hardware, StoredMeasurement
from ..observation import Observation
from ..plan import Plan
from .collectives import read_nccl_logs
from .measurements import summarise_runs
from .pace import control_conditions


def record_baseline(observation: Observation, plan: Plan) -> Baseline:
    measurements = [
        StoredMeasurement(new.name, new.unit, new.better, new.size, samples=new.samples, control=new.control)
        for new in summarise_runs(observation, plan)
    ]
    return Baseline(
        schema=SCHEMA,
        kind=KIND,
        envspec_version=plan.envspec_version,
        created=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        digest=plan.digest,
        hardware=hardware_of(observation),
        stack=describe_stack(observation, plan),
        control_conditions=control_conditions(observation),
        measurements=measurements,
    )


def hardware_of(observation: Observation) -> Hardware:
    """Describe the tested devices, as baselines are matched by them. On the CPU each rank counts as one."""
    if observation.device == "cpu":
        devices = [f"{rank.machine.cpu}, {rank.machine.cpus:g} CPUs" for rank in observation.ranks]
    else:
        devices = [gpu.name for gpu in observation.gpus]
    models = sorted(set(devices))
    return Hardware(observation.device, models, count=len(devices), machines=observation.machines)


def describe_stack(observation: Observation, plan: Plan) -> Dict[str, str]:
    """List what may explain a change of speed, the likeliest first. The labels are stored in baselines."""
    loaded, machine = observation.first.stack, observation.first.machine
    facts: Dict[str, Optional[str]] = {}
    if loaded.imported:
        facts[FRAMEWORK_TITLES[loaded.name]] = loaded.version
    facts.update({"CUDA": loaded.cuda, "cuDNN": loaded.cudnn, "NCCL": loaded.nccl})
    nccl_logs = list(read_nccl_logs(observation).values())
    if nccl_logs and nccl_logs[0]:
        facts["NCCL transports"] = ", ".join(nccl_logs[0].transports)
        facts["NCCL plugins"] = ", ".join(nccl_logs[0].plugins)
    facts["driver"] = observation.first.driver.version
    for name, value in sorted(machine.settings.items()):
        if name not in SET_FOR_EACH_RUN:
            facts[f"${name}"] = value
    for workload in plan.workloads:
        facts[f"command of {workload.name}"] = " ".join(
            shown_command(workload.command_with_variables, os.environ)
        )
    facts["Python"] = loaded.python
    facts["CPU"] = f"{machine.cpu}, {machine.cpus:g} allowed"
    if 0 < machine.shm < math.inf:
        facts["/dev/shm"] = f"{machine.shm // 2**20} MiB"
    for name, paths in sorted(loaded.libraries.items()):
        facts[f"lib{name}"] = ", ".join(paths)
    for name, version in sorted(loaded.packages.items()):
        facts[f"package {name}"] = version
    return {label: value for label, value in facts.items() if value}
