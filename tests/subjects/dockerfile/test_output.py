"""What a command prints decides later steps, and a clone of the Dockerfile's own repository is read."""

import shlex
import subprocess

import pytest

START = "FROM python:3.11\nENV NVIDIA_VISIBLE_DEVICES=all\nWORKDIR /app\n"
LIST = "torch==2.5.1\ntorchvision>=0.20\nNumPy<2  # (old)\nflash-attn\na.b|c\n"
H100 = ("--gpu", "H100", "--driver", "580")


@pytest.mark.parametrize(
    "command",
    [
        "cat requirements.txt",
        "grep -v torch requirements.txt",
        "grep -viE '^(torch|numpy)([=<> ]|$)' requirements.txt",
        r"grep '^torch\(vision\)\?[=>]' requirements.txt",
        "grep -e '(old)' -e 'b|c' requirements.txt",
        "grep -v '[[:space:]]#' < requirements.txt",
        "cat requirements.txt | grep -v flash | sed 's/==/>=/'",
        "sed -e '/^torch/d' -e 's|a.b|&/x\\&|' requirements.txt",
        r"sed -E 's/^(torch)==.*/\1==2.4.0/; /numpy/Id' requirements.txt",
        r"sed '/vision/s/[0-9]\+/9/g' requirements.txt",
        "echo 12.4.1 | cut -d. -f1,2 | tr -d .",
        "echo 12.4.1 | cut -d . -f 2",
        "printf '%s\\n' a 'b c'",
        'echo "cu$(echo 12.4 | tr . -)-`dirname /a/b`"',
    ],
)
def test_a_filter_prints_what_the_real_one_prints(project, command):
    image = project.image(f"{START}COPY . .\nRUN {command} > out", {"requirements.txt": LIST})
    real = subprocess.run(
        ["sh", "-c", command], cwd=project.folder, capture_output=True, text=True, check=True
    )
    assert image.files.read("/app/out").text == real.stdout


@pytest.mark.parametrize(
    "command",
    [
        "grep -w torch requirements.txt",
        "grep -E '(a+)+b' requirements.txt",
        "grep '[[:upper:]]' requirements.txt",
        "grep torch requirements.txt requirements.txt",
        "grep -v $(hostname) requirements.txt",
        "sed -n 1p requirements.txt",
        "sed '1d' requirements.txt",
        "cat absent.txt",
        "awk 1 requirements.txt | grep torch",
        "(echo torch==1.0; echo numpy) | cat",
        "echo a | tr a-z A-Z",
    ],
)
def test_what_is_not_imitated_stays_unknown(project, command):
    image = project.image(f"{START}COPY . .\nRUN {command} > out", {"requirements.txt": LIST})
    assert image.files.read("/app/out") is None


@pytest.mark.parametrize(
    ("steps", "release"),
    [
        ("sed -i s/2.5.1/2.4.0/ requirements.txt && pip install -r requirements.txt", "2.4.0"),
        (
            "sed -i.bak -e /torch/d *.txt && pip install torch==2.3.0 && pip install -r requirements.txt",
            "2.3.0",
        ),
        ("pip install torch==2.3.0 && grep -v torch requirements.txt | tee r && pip install -r r", "2.3.0"),
        ("pip install torch==2.3.0 && grep -v torch requirements.txt | pip install -r /dev/stdin", "2.3.0"),
        ("pip install $(grep ^torch= requirements.txt)", "2.5.1"),
        ("grep ^torch= requirements.txt | xargs pip install", "2.5.1"),
        ('[ "$(uname -m)" = x86_64 ] && pip install torch==2.3.0 || pip install torch==2.4.0', "2.3.0"),
        ("cd / && bash app/tools/setup.sh", "2.5.1"),
        ("cd / && . app/tools/setup.sh", "2.5.1"),
    ],
)
def test_a_computed_install_gets_a_verdict(project, steps, release):
    script = (
        'HERE="$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)"\npip install -r "$HERE/../requirements.txt"'
    )
    files = {"requirements.txt": "torch==2.5.1\nnumpy\n", "tools/setup.sh": script}
    outcome = project.audit(f"{START}COPY . .\nRUN {steps}", *H100, files=files)
    assert (outcome.code, outcome.report["stack"]["frameworks"][0]["version"]) == (0, release)


@pytest.mark.parametrize("edit", ["sed -i 1d r.txt", "[ -e /x ] && sed -i /torch/d r.txt"])
def test_an_edit_that_is_not_followed_or_not_sure_is_undecided(project, edit):
    text = f"{START}COPY . .\nRUN pip install torch==2.5.1; {edit}; pip install -r r.txt"
    assert project.audit(text, *H100, files={"r.txt": "torch==1.12.1\n"}).code == 3


def test_a_text_that_doubles_with_each_step_becomes_unknown(project):
    image = project.image(f"{START}RUN echo x > a\n" + "RUN cat a a > b && cat b b > a\n" * 30)
    assert image.files.read("/app/a") is None


def test_a_file_that_may_be_private_never_reaches_a_report(project):
    text = f"{START}COPY . .\nRUN pip install torch==2.5.1 git+https://example.com/$(cat key.txt)/r"
    assert "hunter2" not in project.audit(text, files={"key.txt": "hunter2"}).out


def test_a_login_shell_reads_what_a_step_wrote_to_bashrc(project):
    text = f"""{START}RUN echo {shlex.quote("export V=2.4.0")} >> ~/.bashrc
SHELL ["/bin/bash", "--login", "-c"]
RUN pip install torch==$V"""
    assert project.environment(text).frameworks["torch"].version == "2.4.0"


CHECKOUT = {
    ".git/config": '[remote "origin"]\n\turl = git@example.com:Team/model.git\n',
    ".git/HEAD": "ref: refs/heads/main\n",
    "requirements.txt": "torch==2.5.1\n",
    "pyproject.toml": '[project]\nname = "model"\nversion = "1"\ndependencies = ["torch==2.5.1"]\n',
}
INSTALL = "pip install -r model/requirements.txt"


@pytest.mark.parametrize(
    ("steps", "is_read"),
    [
        (f"git clone --depth 1 https://example.com/team/model && {INSTALL}", True),
        (f"git clone -b main https://example.com/team/model.git && {INSTALL}", True),
        ("pip install git+https://example.com/team/model.git@main", True),
        (f"git clone https://example.com/other/model && {INSTALL}", False),
        (f"git clone -b v1 https://example.com/team/model && {INSTALL}", False),
        (f"git clone https://example.com/team/model && git -C model checkout v1 && {INSTALL}", False),
        (f"git clone https://example.com/team/model && git -C model apply /p && {INSTALL}", False),
        ("pip install git+https://example.com/team/model.git@v1", False),
    ],
)
def test_only_a_clone_of_this_checkouts_repository_and_branch_is_read(project, steps, is_read):
    outcome = project.audit(f"{START}RUN {steps}", *H100, files=CHECKOUT)
    assert outcome.code == (0 if is_read else 3)
    assert is_read <= ("clone" in [each["id"] for each in outcome.report["not_checked"]])
