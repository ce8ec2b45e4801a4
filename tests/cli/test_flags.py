"""No flag drops a value, and no output replaces what is not envspec's."""

import sys
from pathlib import Path

import click
import pytest
import yaml

from envspec.cli.subcommands import envspec as group
from envspec.core.errors import InvalidInput
from envspec.probe.options import parse

CHECK = ("check", "--framework", "torch==2.5.1", "--gpu", "H100", "--driver", "535")
REPEATABLE = {
    "gpu",
    "instance",
    "files",
    "known",
    "only",
    "upgraded",
    "secrets",
    "build_args",
    "extras",
    "groups",
    "packages",
}
JSON = ("--format", "json")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def single_options():
    context = click.Context(group)
    for name in group.list_commands(context):
        for option in group.get_command(context, name).params:
            if isinstance(option, click.Option) and not option.is_flag and option.name not in REPEATABLE:
                yield pytest.param(name, option, id=f"{name} {option.opts[-1]}")


@pytest.mark.parametrize(("command", "option"), list(single_options()))
def test_a_second_value_is_refused(envspec, command, option):
    first, second = getattr(option.type, "choices", "12")[:2]
    outcome = envspec(command, option.opts[-1], first, option.opts[-1], second)
    assert outcome.code == 2
    assert f"{option.opts[-1]} takes one value" in outcome.out + outcome.err


def test_the_same_value_twice_drops_nothing(envspec):
    assert len(envspec(*CHECK, "--driver", "535", "--gpu", "H100", *JSON, *JSON).report["targets"]) == 1


def test_other_flags_that_would_drop_a_value(envspec):
    assert "one value" in envspec("explain", "log", "--gpu", "H100", "--gpu", "V100").err
    assert "two values" in envspec("audit", "Dockerfile", "--build-arg=A=1", "--build-arg=A=2").err
    assert "two formats" in envspec(*CHECK, "--report", "json=a", "--report", "html=a").err
    Path("s.yaml").write_text("framework: torch\nbase: 127.0.0.1:1/python:3.11\nindex: http://127.0.0.1:1/")
    secrets = ("--secret=id=ca,src=s.yaml", "--secret=id=ca,env=PATH")
    assert "ca twice" in envspec("build", "s.yaml", "-t", "a", *secrets).err
    with pytest.raises(InvalidInput, match="--device takes one value"):
        parse(["--device", "cuda", "--device", "cpu"])


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    "command",
    [
        ("check", "--framework", "torch==2.8.0+cu128"),
        ("check", "spec.yaml"),
        ("audit", "Dockerfile", "--offline"),
        ("audit", "Dockerfile", "--offline", "--spec", "spec.yaml"),
        ("diff", "old.Dockerfile", "Dockerfile", "--offline"),
    ],
)
def test_each_gpu_is_a_target(envspec, command, order):
    Path("spec.yaml").write_text("framework: torch==2.8.0+cu128\ngpu: A100\ndriver: 580\n")
    Path("Dockerfile").write_text("FROM python:3.11\nRUN pip install torch==2.8.0\n")
    Path("old.Dockerfile").write_text("FROM python:3.11\nRUN pip install torch==2.5.1\n")
    machines = ["--gpu=P100", "--gpu=H100", "--instance=g5.xlarge"][::order]
    outcome = envspec(*command, *machines, "--driver", "570", *JSON)
    targets = outcome.report["targets"]
    assert sorted(target["capability"] for target in targets) == ["6.0", "8.6", "9.0"]
    assert {target["driver"][:3] for target in targets} == {"570"}
    (unsupported,) = (each for each in outcome.report["findings"] if each["rule"] == "gpu-unsupported")
    assert (outcome.code, [name[:4] for name in unsupported["targets"]]) == (1, ["P100"])


@pytest.mark.parametrize("command", [("audit", "Dockerfile"), ("diff", "Dockerfile", "Dockerfile")])
def test_an_arm_target_does_not_choose_the_image_for_the_others(envspec, command):
    Path("Dockerfile").write_text("FROM python:3.11\nRUN pip install torch==2.8.0\n")
    outcome = envspec(*command, "--offline", "--gpu=H100", "--gpu=GH200")
    assert (outcome.code, "--platform" in outcome.err) == (2, True)


def test_several_gpus_keep_the_specs_driver(envspec):
    Path("spec.yaml").write_text("framework: torch\ngpu: A100\ndriver: 535\n")
    targets = envspec("check", "spec.yaml", "--gpu=T4", "--gpu=H100", *JSON).report["targets"]
    assert [target["driver"][:3] for target in targets] == ["535", "535"]


def test_init_writes_several_gpus_as_targets(envspec):
    assert envspec("init", "--gpu", "V100", "--gpu", "H100", "--driver", "535").code == 0
    written = yaml.safe_load(Path("envspec.yaml").read_text())
    assert written["targets"] == [{"gpu": "V100", "driver": "535"}, {"gpu": "H100", "driver": "535"}]


@pytest.mark.parametrize("more", [(), ("--bogus",)])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("job.txt", "error: the job's own log\n"),
        ("README.md", "## \N{ROCKET} envspec: rollout plan\n"),
        ("baseline.json", '{"schema": 1, "kind": "envspec-baseline", "envspec_version": "0.1.0"}'),
        ("pytest.xml", '<?xml version="1.0"?>\n<testsuites name="pytest"/>'),
        ("index.html", "<!doctype html><title>ours</title>"),
    ],
)
def test_a_report_never_replaces_another_file(envspec, name, content, more):
    Path(name).write_text(content)
    assert envspec(*CHECK, "--report", name, *more).code == 2
    assert Path(name).read_text() == content


@pytest.mark.parametrize("ending", ["json", "txt", "xml", "sarif", "md", "html"])
@pytest.mark.parametrize("earlier", [CHECK, ("check", "absent.yaml"), ("audit", "./a", "./b", "--offline")])
def test_a_report_replaces_an_earlier_one(envspec, ending, earlier):
    path = Path(f"report.{ending}")
    envspec(*earlier, "--report", path)
    before = path.read_text()
    assert envspec(*CHECK, "--gpu", "A100", "--report", path).code == 0
    assert before and path.read_text() != before


def test_a_report_never_replaces_an_input_even_if_that_is_a_report(envspec):
    envspec(*CHECK, "--report", "out.txt")
    before = Path("out.txt").read_text()
    Path("link.txt").symlink_to("out.txt")
    assert envspec("explain", "out.txt", "--report", "link.txt").code == 2
    assert Path("out.txt").read_text() == before


def test_a_report_and_a_new_baseline_cannot_share_a_file(envspec):
    assert envspec("verify", "--save-baseline=b.json", "--report", "./b.json").code == 2
    assert not Path("b.json").exists()


def test_a_file_that_the_job_wrote_meanwhile_is_kept(envspec):
    job = [sys.executable, "-c", "open('result' + '.json', 'w').write('mine')"]
    assert envspec("watch", "--report", "result.json", "--", *job).code == 2
    assert Path("result.json").read_text() == "mine"


def test_init_never_replaces_what_it_reads(envspec):
    text = "FROM python:3.11\nRUN pip install torch==2.5.1\n"
    Path("Dockerfile").write_text(text)
    assert envspec("init", "--from", "Dockerfile", "-o", "./Dockerfile", "--force", "--offline").code == 2
    assert Path("Dockerfile").read_text() == text


@pytest.mark.parametrize("output_format", ["text", "json", "junit", "sarif", "markdown", "html"])
def test_a_jobs_output_is_no_command_in_the_report(envspec, output_format):
    Path("job.sh").write_text("echo first; echo ::error::boom; echo 'a ##[error]boom'; exit 1")
    outcome = envspec("watch", "--report", f"{output_format}=report", "--", "sh", "job.sh")
    for page in (Path("report").read_text(), outcome.out.partition("fail watch")[2]):
        assert "boom" in page and "##[" not in page
        assert not any(line.lstrip().startswith("::") for line in page.splitlines())


def test_a_variables_value_does_not_change_what_watch_finds(envspec, monkeypatch):
    monkeypatch.setenv("MY_NET", "Socket")
    said = [
        "NET/IB : No device found.",
        "Using network Socket",
        "comm 0x1 rank 0 nRanks 16 nNodes 2 localRanks 8",
    ]
    Path("job.log").write_text("".join(f"h:1:1 [0] NCCL INFO {line}\n" for line in said))
    assert "slow-transport" in envspec("watch", *JSON, "--", "cat", "job.log").rules()


@pytest.mark.parametrize("declaration", ["ARG DL", "ENV DL=Qa1kk9zzP0wLm", "ENV DL Qa1kk9zzP0wLm"])
def test_a_dockerfiles_variable_is_not_shown_in_an_address(envspec, declaration):
    steps = "RUN pip install torch==2.5.1\nRUN pip install -r https://x.invalid/r.txt?k=$DL\n"
    Path("Dockerfile").write_text(f"FROM python:3.11\n{declaration}\n{steps}")
    flags = [
        "--offline",
        "--gpu=H100",
        *(["--build-arg=DL=Qa1kk9zzP0wLm"] if declaration == "ARG DL" else []),
    ]
    said = envspec("audit", "Dockerfile", *flags).out + envspec("init", "--from", "Dockerfile", *flags).out
    assert "r.txt?k=****" in said and "Qa1kk" not in said + Path("envspec.yaml").read_text()


def test_a_watched_jobs_report_has_none_of_its_variables(envspec, monkeypatch):
    monkeypatch.setenv("LICENCE", "x$7!pq<Zr")
    envspec("watch", "--report", "r.json", "--", "sh", "-c", 'echo "refused $LICENCE"; exit 1')
    assert "refused ****" in Path("r.json").read_text()
    assert "pq<Zr" not in Path("r.json").read_text()
