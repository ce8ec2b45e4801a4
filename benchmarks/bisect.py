"""How many trials `bisect` takes to find one planted cause among 30 changes, with real paired runs.

    python -m benchmarks.bisect [--searches 20] [--python PYTHON] [--device cuda] [--launch-blocking]

Each search has two new locks, which differ in 24 packages and 6 variables. One of the 30, drawn at random,
gives the workload half as much work again. None is a suspect of `diff`'s, and the names say nothing. Every
paired comparison counts as a trial: the one that confirms GOOD and BAD, skipped ones, and those that confirm
the answer. 19 of 20 searches must name the cause, and nothing else, in at most 8.

The workload is a loop of Python, timed by its CPU seconds. With --python, it trains a small model in that
Python's PyTorch, timed by the clock. With --launch-blocking, the cause is CUDA_LAUNCH_BLOCKING=1 instead,
which is a suspect, and needs --device cuda. No network is used.
"""

import argparse
import random
import sys
import tempfile
import time
from pathlib import Path

from envspec.commands.bisect import BisectOptions, bisect
from envspec.subjects.subject import ReadOptions
from tests.support.package_index import Index, serve, wheel
from tests.support.upgrades import write_lock

PACKAGES = [f"part{number:02}" for number in range(24)]
VARIABLES = [f"SETTING{number}" for number in range(6)]
MOST_TRIALS, FOUND = 8, 19 / 20
BLOCKING = "CUDA_LAUNCH_BLOCKING"
WORKLOAD = """
import glob, os, sys, time
sys.path += glob.glob(os.environ["VIRTUAL_ENV"] + "/lib/*/site-packages")
flags = [__import__(f"part{number:02}").SLOW for number in range(24)]
is_slow = any(flags) or "slow" in [os.environ.get(f"SETTING{number}") for number in range(6)]

if device := "".join(sys.argv[1:]):
    import torch
    model = torch.nn.Sequential(*(torch.nn.Linear(128, 128) for _ in range(12))).to(device)
    batch = torch.randn(64, 128, device=device)

    def step():
        model(batch).square().mean().backward()
        with torch.no_grad():
            for weights in model.parameters():
                weights -= 1e-4 * weights.grad
                weights.grad = None
        return weights.sum().item()  # This waits for the GPU.
else:
    def step():
        return sum(n * n % 7 for n in range(3_000))

seconds, clock = [], time.perf_counter if device else time.process_time
for _ in range(101 if device else 15):
    started = clock()
    for _ in range(3 if is_slow else 2):
        step()
    seconds.append(clock() - started)
print("steps/s:", 2 / sorted(seconds)[len(seconds) // 2])
"""


def write_upgrade(folder, index, cause, number, options):
    """Write good.lock and bad.lock. Each search has its own releases, since uv caches the earlier ones."""
    (folder / "train.py").write_text(WORKLOAD)
    command = [options.python, "train.py", options.device] if options.python else ["python", "train.py"]
    verify = {"workloads": [{"name": "train", "command": command, "metric": r"steps/s: ([\d.]+)"}]}
    index.files.clear()
    for side, version in (("good", f"{number}.1"), ("bad", f"{number}.2")):
        planted = cause if side == "bad" else None
        index.add(
            *(wheel(name, version, files={f"{name}.py": f"SLOW = {name == planted}"}) for name in PACKAGES)
        )
        env = {name: "slow" if name == planted else version for name in VARIABLES}
        if cause == BLOCKING:
            del env[VARIABLES[0]]
            env |= {BLOCKING: "1"} if planted else {}
        spec = {"env": env, "verify": verify}
        write_lock(folder / f"{side}.lock", index, dict.fromkeys(PACKAGES, version), spec)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--searches", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--python")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--launch-blocking", action="store_true")
    options = parser.parse_args()
    if options.device == "cuda" and not options.python:
        parser.error("--device cuda needs --python")
    draws, found = random.Random(options.seed), 0
    reading = ReadOptions(say=lambda line: line.startswith("step") and print(" ", line, flush=True))
    with tempfile.TemporaryDirectory() as name, serve(Index([])) as index:
        folder = Path(name)
        for number in range(options.searches):
            cause = BLOCKING if options.launch_blocking else draws.choice(PACKAGES + VARIABLES)
            write_upgrade(folder, index, cause, number, options)
            started, choices = time.monotonic(), BisectOptions(None, ["train"], options.device, (), reading)
            report = bisect(f"{folder}/good.lock", f"{folder}/bad.lock", choices)
            named, trials = [each["name"] for each in report.extra["culprits"]], len(report.extra["steps"])
            found += named == [cause] and trials <= MOST_TRIALS
            answer = ", ".join(named) or report.not_checked[0].why
            print(
                f"planted {cause}, found {answer}: {trials} trials in {time.monotonic() - started:.0f} s",
                flush=True,
            )
    print(f"{found} of {options.searches} searches named the cause in at most {MOST_TRIALS} trials")
    return 0 if found >= FOUND * options.searches else 1


if __name__ == "__main__":
    sys.exit(main())
