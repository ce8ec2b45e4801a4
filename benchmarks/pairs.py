"""How well `verify --against` tells a slowdown from noise, with a real PyTorch model on two threads.

    python -m benchmarks.pairs PYTHON [--runs 50] [--neighbour 0.75] [--device cuda]

PYTHON has PyTorch. Half the comparisons are of equal work, and in the others the new side does 20% more.
None of the first may be a regression, 48 in 50 of the others must be, and 2 in 50 of each may be undecided.
Each run is a new process that trains a small transformer. It is forked from one that has imported PyTorch,
since the import would be nine tenths of the benchmark's time and is no part of the metric.
With --neighbour, a process halves the speed of every CPU for that share of the time, in spells of seconds.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median

from benchmarks.neighbour import neighbour
from envspec.commands.verify import plan_launch
from envspec.probe.intervals import NOISY, PASSED, REGRESSED
from envspec.spec.load import load_spec
from envspec.verify.pairing import PAIRED_SECONDS, compare_in_pairs

STEPS = {"unchanged": 10, "20% slower": 12}
TRAINER = """
import os, sys, time, torch, torch._dynamo
requests, replies, device = sys.argv[1:]
width, batch = (1024, 64) if device == "cuda" else (128, 4)

def train(steps):
    torch.set_num_threads(2)
    layer = torch.nn.TransformerEncoderLayer(width, 4, 4 * width, dropout=0, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 2).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    data = torch.randn(batch, 64, width, device=device)
    for count in (2, steps):  # The first two warm up.
        started = time.perf_counter()
        for _ in range(count):
            optimizer.zero_grad()
            loss = model(data).square().mean()
            loss.backward()
            optimizer.step()
        loss.item()
    return 1 / (time.perf_counter() - started)

print("ready", flush=True)
while True:
    steps = int(open(requests).read())
    if os.fork() == 0:
        with open(replies, "w") as reply:
            print("epochs/s:", train(steps), file=reply)
        os._exit(0)
    os.wait()
"""


def write_spec(folder):
    command = ["sh", "-c", "echo $STEPS > requests; cat replies"]
    workload = {"name": "train", "command": command, "metric": r"epochs/s: (\S+)"}
    (folder / "spec.yaml").write_text(json.dumps({"packages": ["six"], "verify": {"workloads": [workload]}}))
    return load_spec(folder / "spec.yaml")


def compare(launch, steps):
    """Give the outcome of one comparison, and how many pairs it took."""
    old, new = (launch._replace(env={"STEPS": str(count)}) for count in (STEPS["unchanged"], steps))
    [train] = compare_in_pairs(old, new, PAIRED_SECONDS, progress=lambda message: None).measurements
    return train.extra["loss"]["outcome"], len(train.extra["pairs"])


def measure(options, folder):
    launch = plan_launch(write_spec(folder), image=None)._replace(
        flags=(f"--device={options.device}", "--only=train"), python=str(folder / "bare")
    )
    # The probe gets a Python with no framework, so that it imports none.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "bare"], check=True)
    subprocess.run(["mkfifo", "requests", "replies"], cwd=folder, check=True)
    results = {kind: [] for kind in STEPS}
    command = [options.python, "-c", TRAINER, "requests", "replies", options.device]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as trainer:
        try:
            assert trainer.stdout.readline() == b"ready\n"
            for _ in range(options.runs):
                for kind, steps in STEPS.items():
                    results[kind].append(compare(launch, steps))
                    print(f"{kind}:", *results[kind][-1], file=sys.stderr)
        finally:
            trainer.kill()
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("python", help="a Python that has PyTorch")
    parser.add_argument("--runs", type=int, default=50, help="comparisons of each kind")
    parser.add_argument("--neighbour", type=float, default=0, metavar="SHARE", help="below 1")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    options = parser.parse_args()
    started = time.monotonic()
    with neighbour(options.neighbour), tempfile.TemporaryDirectory() as folder:
        results = measure(options, Path(folder))

    print(f"{'':12}{'pass':>6}{'undecided':>11}{'regression':>12}{'pairs: median':>15}{'most':>6}")
    counts = {kind: Counter(outcome for outcome, _ in results[kind]) for kind in STEPS}
    for kind, count in counts.items():
        pairs = [pairs for _, pairs in results[kind]]
        print(
            f"{kind:12}{count[PASSED]:6}{count[NOISY]:11}{count[REGRESSED]:12}{median(pairs):15}{max(pairs):6}"
        )
    unchanged, slower = counts.values()
    allowed = options.runs * 2 / 50
    met = not unchanged[REGRESSED] and max(unchanged[NOISY], options.runs - slower[REGRESSED]) <= allowed
    print(f"{'met' if met else 'MISSED'}, in {time.monotonic() - started:.0f} s")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
