"""A spec as the probe's plan, so that the probe reaches a verdict by itself."""

from envspec.core.wording import LIBRARY_TITLES
from envspec.model import Target
from envspec.probe import plan as plans
from envspec.rules.waivers import resolve_waivers
from envspec.solve.declared import named_packages
from envspec.solve.targets import spec_targets
from envspec.spec.load import SpecFile
from envspec.spec.lock import Lock
from envspec.spec.schema import Workload
from envspec.verify.generic import generic_plan


def spec_plan(spec_file: SpecFile, lock: Lock | None) -> plans.Plan:
    spec, targets = spec_file.spec, spec_targets(spec_file)
    framework = plans.PlannedFramework(**spec.framework._asdict())
    if lock and lock.framework:  # The spec may leave it to its packages to bring one.
        framework = framework._replace(name=lock.framework.name)
    ranges = {key: getattr(spec, key) for key in ("python", *LIBRARY_TITLES) if getattr(spec, key)}
    return generic_plan()._replace(
        name=spec.name,
        expect=plans.ExpectedStack(framework, ranges, _plan_lock(lock) if lock else None),
        targets=[_plan_target(target) for target in targets],
        floors={name: floor.min for name, floor in spec.verify.tests.items() if floor.min is not None},
        max_regression=spec.verify.max_regression,
        workloads=[_plan_workload(workload) for workload in spec.verify.workloads],
        waivers=resolve_waivers(spec_file, targets),
        named_packages=sorted(named_packages(spec_file) | (lock.named_packages if lock else set())),
    )


def _plan_lock(lock: Lock) -> plans.PlannedLock:
    """Give the locked versions that the probe should find, except those that a source build decides."""
    built = {wheel.name for wheel in lock.wheels if wheel.has_own_version}
    return plans.PlannedLock(
        framework=lock.framework.version if lock.framework else "",
        python=lock.python,
        packages={name: version for name, version in lock.packages.items() if name not in built},
        **{name: getattr(lock.framework, name, None) for name in LIBRARY_TITLES},
    )


def _plan_target(target: Target) -> plans.PlannedTarget:
    return plans.PlannedTarget(
        name=target.label,
        gpu=target.gpu.name if target.gpu else None,
        capability=str(target.gpu.capability) if target.gpu else None,
        count=target.count,
        driver=target.driver,
        instance=target.instance,
    )


def _plan_workload(workload: Workload) -> plans.PlannedWorkload:
    # Images keep their plan, so it holds neither the caller's variables nor this machine's paths.
    env = {name: value for name, value in workload.env.items() if value is not None}
    planned = plans.PlannedWorkload(**workload.model_dump(exclude={"env", "volumes"}), env=env)
    # A workload with no metric is timed, and fewer seconds are better.
    return planned if workload.metric else planned._replace(better="lower")
