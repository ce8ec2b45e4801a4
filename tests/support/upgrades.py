"""The two locks of an upgrade, written directly, so that a test of `bisect` does not wait for `lock`."""

import json
import platform

from envspec.model import MACHINES
from envspec.spec.lock import Lock, lock_text

PYTHON = ".".join(platform.python_version_tuple()[:2])
PLATFORM = {machine: name for name, machine in MACHINES.items()}.get(platform.machine())


def write_lock(path, index, packages, spec=None, **fields):
    """Write the lock of {name: version}, and beside it a spec with the keys of `spec`."""
    wheels = []
    for name, version in packages.items():
        digest = index.digest(f"{name.replace('-', '_')}-{version}-")
        wheels.append({"name": name, "version": version, "layer": "user", "hashes": [digest]})
    lock = {
        "inputs": "sha256:" + "0" * 64,
        "epoch": 0,
        "probe": "0",
        "platform": PLATFORM,
        "python": PYTHON,
        "base": {"image": "python:3-slim", "digest": None},
        "wheels": wheels,
        "gpu_packages": [],
    }
    path.write_text(lock_text(Lock.model_validate(lock | fields)))
    keys = {"packages": list(packages), "index": index.url, **(spec or {})}
    path.with_suffix(".yaml").write_text(json.dumps(keys))
    return path
