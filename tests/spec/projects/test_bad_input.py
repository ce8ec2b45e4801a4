"""A malformed file is refused with a cause, and no field can add an option or a line for pip."""

import json

import pytest

from envspec.core.errors import InvalidInput
from tests.support.project_files import SHA, line_of, read, write

APP = '[project]\nname = "app"\n'
NEEDS_A = APP + 'dependencies = ["a"]\n'
PYLOCK = 'lock-version = "1.0"\n[[packages]]\n'
PIN = PYLOCK + 'name = "a"\nversion = "1"\n'
POETRY_LOCK = 'metadata.lock-version = "2.1"\n[[package]]\ngroups = ["main"]\n'
POETRY_PIN = POETRY_LOCK + 'name = "a"\nversion = "1"\n'
POETRY = "[tool.poetry.dependencies]\n"
URL, MARKER = "https://example.com/a", 'os_name != "nt" and platform_machine == "x86_64"'

# A file with a place for one value, and a harmless value.
FIELDS = [
    ("pyproject.toml", APP + "dependencies = [%s]", "a"),
    ("pyproject.toml", APP + "dependencies = [%s]", f"a @ {URL}"),
    ("pyproject.toml", APP + "dependencies = [%s]", URL),
    ("pyproject.toml", NEEDS_A + "[tool.uv.sources.a]\nurl = %s", URL),
    ("pyproject.toml", NEEDS_A + "[tool.uv.sources.a]\npath = %s", "libs"),
    ("pyproject.toml", NEEDS_A + f"[tool.uv.sources.a]\ngit = '{URL}'\nrev = %s", "main"),
    ("pyproject.toml", NEEDS_A + f"[tool.uv.sources.a]\ngit = '{URL}'\nsubdirectory = %s", "python"),
    ("pyproject.toml", NEEDS_A + "[tool.uv.sources.a]\npath = 'libs'\nmarker = %s", MARKER),
    ("pyproject.toml", NEEDS_A + "[[tool.uv.index]]\nurl = %s", URL),
    ("pyproject.toml", NEEDS_A + "[tool.uv]\noverride-dependencies = [%s]", "a==1"),
    ("pyproject.toml", POETRY + "%s = '1'", "a"),
    ("pyproject.toml", POETRY + "a.extras = [%s]", "x"),
    ("pyproject.toml", POETRY + "a.git = %s", URL),
    ("pylock.toml", PYLOCK + "version = '1'\nname = %s", "a"),
    ("pylock.toml", PYLOCK + "name = 'a'\nversion = %s", "1"),
    ("pylock.toml", PIN + "marker = %s", MARKER),
    ("pylock.toml", PIN + "index = %s", URL),
    ("pylock.toml", PIN + "archive.url = %s", URL),
    ("pylock.toml", PIN + f"vcs = {{ type = 'git', url = '{URL}', commit-id = %s }}", "abc"),
    ("poetry.lock", POETRY_LOCK + "name = 'a'\nversion = %s", "1"),
    ("poetry.lock", POETRY_PIN + "markers = %s", MARKER),
    ("poetry.lock", POETRY_PIN + "source = { type = 'legacy', url = %s }", URL),
    ("environment.yml", "dependencies: [%s]", "pytorch=2"),
]
SMUGGLED = ["\nother", "\rother", "\u2028other", " --index-url https://example.com/x", " -e other"]


@pytest.mark.parametrize(("file", "template", "harmless"), FIELDS)
def test_no_field_carries_a_line_or_an_option(tmp_path, file, template, harmless):
    assert read(write(tmp_path, {file: template % json.dumps(harmless)}), file).requirements.wanted
    for smuggled in SMUGGLED:
        with pytest.raises(InvalidInput):
            read(write(tmp_path, {file: template % json.dumps(harmless + smuggled)}), file)


def test_no_marker_carries_an_option_in_its_quotes(tmp_path):
    marker = json.dumps(f'{MARKER} and os_name != "x -i https://example.com/x "')
    with pytest.raises(InvalidInput, match="an option"):
        read(write(tmp_path, {"pylock.toml": f"{PIN}marker = {marker}"}))


def test_a_malformed_hash_is_not_passed_on(tmp_path):
    wheels = f'wheels = [{{ url = "{URL}.whl", hashes.sha256 = "{SHA}\\nother" }}]'
    assert line_of(read(write(tmp_path, {"pylock.toml": PIN + wheels})), "a").hashes == ()


@pytest.mark.parametrize(
    ("file", "text", "said"),
    [
        ("pyproject.toml", "[project", "not valid TOML"),
        ("pyproject.toml", "a = " + "[" * 5000, "not valid TOML"),
        ("pyproject.toml", APP + 'dependencies = "torch"', "list of strings"),
        ("pyproject.toml", APP + "dependencies = [{ torch = 2 }]", "list of strings"),
        ("pyproject.toml", APP + 'dependencies = ["torch=2"]', "not a pip requirement"),
        ("pyproject.toml", APP + 'requires-python = "3.10"', "range of Pythons"),
        ("pyproject.toml", NEEDS_A + "[tool.uv.sources]\na.index = 'gone'", "not defined"),
        ("pyproject.toml", NEEDS_A + "[tool.uv.sources]\na.workspace = true", "members"),
        ("pyproject.toml", NEEDS_A + "[tool.uv.sources]\na = 1", "no address"),
        ("pyproject.toml", POETRY + "a = 'newest'", "Poetry cannot read a"),
        ("pyproject.toml", POETRY + "a.markers = 1", "Poetry cannot read a"),
        ("pyproject.toml", POETRY + "a.source = 'gone'", "not defined"),
        ("pyproject.toml", POETRY + "python = 'three'", "range of Pythons"),
        ("setup.cfg", "[options]\nnot a setting", "setuptools cannot read"),
        ("uv.lock", "version = 1", "a list `package`"),
        ("uv.lock", "[[package]]\nname = 'a'", "not a lock of uv's"),
        ("poetry.lock", "[[package]]\nname = 'a'", "not a lock of Poetry's"),
        ("poetry.lock", POETRY_PIN.replace("2.1", "3.0"), "version 1 or 2"),
        ("pylock.toml", 'lock-version = "1.0"\npackages = [1]', "a name for each"),
        ("pylock.toml", PIN + "marker = 'linux'", "marker"),
        ("pylock.toml", PIN + "archive.url = 'ftp://example.com/a.zip'", "address"),
        ("Pipfile.lock", "{}", "is not read"),
        ("environment.yml", "dependencies: [", "not valid YAML"),
        ("environment.yml", "name: app", "no `dependencies`"),
        ("environment.yml", "dependencies: " + "[" * 50 + "]" * 50, "deeper"),
        ("environment.yml", "dependencies: [{npm: [left-pad]}]", "line of text"),
        ("environment.yml", "dependencies: ['a>>1']", "conda cannot read"),
        ("requirements.txt", "-r gone.txt", "no file"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_malformed_file_is_named_with_the_cause(tmp_path, file, text, said):
    with pytest.raises(InvalidInput, match=said) as raised:
        read(write(tmp_path, {file: text}), file)
    assert raised.value.findings[0].location.path == str(tmp_path / file)
