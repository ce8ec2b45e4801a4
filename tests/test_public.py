import doctest
import inspect
from pathlib import Path

import pytest

import envspec as api

PAGE = Path(__file__).parent.parent / "docs" / "api.md"


def test_the_names_and_their_parameters_are_kept():
    assert dir(api) == ["Finding", "Result", "__version__", "audit", "check", "verify_image"]
    parameters = {
        f.__name__: " ".join(inspect.signature(f).parameters)
        for f in (api.check, api.audit, api.verify_image)
    }
    assert parameters == {
        "check": "spec framework python cuda gpu driver matrix",
        "audit": "subject spec gpu driver matrix offline extras groups",
        "verify_image": "image spec device baseline against",
    }
    assert (Path(api.__file__).parent / "py.typed").exists()
    assert not hasattr(api, "Report")


def test_check_gives_what_the_command_gives(envspec):
    outcome = envspec("check", "--framework=torch==2.5.1", "--gpu=B200", "--driver=570", "--format=json")
    result = api.check(framework="torch==2.5.1", gpu="B200", driver="570")
    assert result.to_dict() == outcome.report
    assert (result.exit_code, bool(result)) == (outcome.code, False)


def test_audit_takes_a_path_and_prints_nothing(tmp_path, capfd):
    path = tmp_path / "Dockerfile"
    path.write_text("FROM python:3.11-slim\nRUN pip install torch==2.5.1\n")
    assert api.audit(path, gpu="H100", driver="535", offline=True)
    failed = api.audit(path, gpu="B200", driver="570", offline=True)
    assert [f.rule for f in failed.findings if f.severity == "error"] == ["gpu-unsupported"]
    assert capfd.readouterr() == ("", "")


def test_bad_input_and_a_missing_engine_are_verdicts(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    assert api.check(tmp_path / "absent.yaml").verdict == "invalid"
    assert api.audit(tmp_path, gpu="H1000000").verdict == "invalid"
    assert api.verify_image("app", device="tpu").verdict == "invalid"
    assert api.verify_image("app").verdict == "undecided"


def test_an_unknown_format_is_the_callers_mistake():
    with pytest.raises(ValueError, match="there is no format"):
        api.check(framework="torch").render("known")


def test_the_pages_example():
    example = PAGE.read_text().split("```")[1].removeprefix("pycon\n")
    outcome = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(example, {}, "api.md", None, 0))
    assert outcome.attempted
    assert not outcome.failed
