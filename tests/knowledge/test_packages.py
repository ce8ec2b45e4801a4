"""The tables of packages, of their releases and of NVIDIA's libraries, and the lookups on them."""

from typing import get_args

import pytest
from packaging.version import Version

from envspec.knowledge.builds import ANY_CUDA, find_build
from envspec.knowledge.cuda import toolkit_libraries
from envspec.knowledge.frameworks import FRAMEWORKS
from envspec.knowledge.limits import caps_of
from envspec.knowledge.nvidia import (
    LibraryTrait,
    find_library_package,
    library_of_stem,
    library_of_wheel,
    nvidia_libraries,
)
from envspec.knowledge.packages import Trait, find_repository, known_package
from envspec.knowledge.releases import matching_releases, releases_of
from envspec.knowledge.system_packages import SystemTrait
from envspec.knowledge.tables import DATA, read_table
from envspec.model import Fact

RUNTIME = "cudart cublas cufft curand cusolver cusparse nvrtc nvJitLink"


@pytest.mark.parametrize("table", sorted(path.stem for path in DATA.glob("*.csv")))
def test_each_row_has_a_cell_for_each_column(table):
    assert not [row for row in read_table(table) if None in row or None in row.values()]


def test_each_system_trait_has_a_row_and_each_row_a_known_trait():
    used = {trait for row in read_table("system_packages") for trait in row["traits"].split()}
    assert used == set(get_args(SystemTrait))


def test_each_package_row_uses_only_words_that_the_code_knows():
    for row in read_table("packages"):
        assert set(row["traits"].split()) <= set(get_args(Trait)), row
        assert set(row["loads"].split()) <= nvidia_libraries().keys(), row
        assert row["framework"] in ("", *FRAMEWORKS), row
        assert row["layer"] in ("", "installer", "cuda", "framework"), row
        assert row["suspect"] in ("", "kernels", "distributed", "hooks", "input"), row


def test_each_library_has_known_traits_and_each_soname_a_library():
    assert all(set(library.traits) <= set(get_args(LibraryTrait)) for library in nvidia_libraries().values())
    assert {library_of_stem(stem).part_of for stem in toolkit_libraries()} == {"cuda"}


def test_a_packages_releases_are_sourced_and_newest_first():
    for package in {row["package"] for row in read_table("releases")}:
        releases = releases_of(package)
        versions = [(Version(row.first or "0"), Version(row.for_cuda or "0")) for row in releases]
        assert versions == sorted(set(versions), reverse=True), package
        assert all(release.source for release in releases), package


def test_a_package_has_the_traits_of_every_row_that_matches_it():
    plugin = known_package("jax-cuda12-plugin")
    assert (plugin.framework, plugin.layer) == ("jax", "framework")
    assert plugin.has("not_extension") and plugin.has("passive")
    assert not any(known_package("requests")[1:])


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("onnxruntime", "onnxruntime-gpu", True),
        ("cupy-cuda11x", "cupy-cuda12x", True),
        ("nvidia-cudnn-cu12", "nvidia-cudnn-cu13", True),
        ("nvidia-cublas-cu11", "nvidia-cublas-cu12", True),
        ("nvidia-cublas-cu12", "nvidia-cublas", False),
        ("nvidia-cublas-cu12", "nvidia-cufft-cu12", False),
    ],
)
def test_which_packages_install_the_same_files(one, other, same):
    assert known_package(one).same_files
    assert (known_package(one).same_files == known_package(other).same_files) == same


def test_a_repository_is_found_by_a_whole_name_in_any_case():
    written, package = find_repository("git+https://example.org/Dao-AILab/Flash-Attention.git@v2")
    assert (written, package.name) == ("Flash-Attention", "flash-attn")
    assert find_repository("/src/capex") is None


@pytest.mark.parametrize(
    ("name", "channel", "libraries", "cuda"),
    [
        ("nvidia-cuda-runtime-cu12", "wheel", "cudart", "12"),
        ("nvidia-cuda-runtime", "wheel", "cudart", None),
        ("cuda-toolkit", "wheel", RUNTIME, None),
        ("cudatoolkit", "conda", RUNTIME, None),
        ("nccl", "conda", "nccl", None),
        ("cuda-toolkit-12-4", "system", f"{RUNTIME} nvcc", "12.4"),
        ("libcublas-dev-11-8", "system", "cublas", "11.8"),
        ("libcudnn9-dev-cuda-12", "system", "cudnn", "12"),
    ],
)
def test_what_a_package_of_nvidias_holds(name, channel, libraries, cuda):
    package = find_library_package(name, channel)
    assert (" ".join(library.name for library in package.libraries), package.cuda) == (libraries, cuda)


@pytest.mark.parametrize(
    ("name", "channel"), [("nvidia-ml-py", "wheel"), ("cuda-drivers", "system"), ("libcurl4", "system")]
)
def test_other_packages_hold_no_library(name, channel):
    assert find_library_package(name, channel) is None


@pytest.mark.parametrize("major", [11, 12, 13])
def test_a_librarys_wheel_leads_back_to_it(major):
    for library in nvidia_libraries().values():
        assert not library.wheel or library_of_wheel(library.wheel_name(major)) == library


@pytest.mark.parametrize(
    ("package", "specifier", "built_for"),
    [
        ("onnxruntime-gpu", "==1.18.1", ("11", "8")),
        ("onnxruntime-gpu", "==1.6.0", ("10.2", "8")),
        ("onnxruntime-gpu", "==1.10.0", ("11", "8")),
        ("ctranslate2", "==4.4", ("12", "8")),
        ("ctranslate2", "<4", ("11", "8")),
        ("ctranslate2", ">=4.7", ("12", "")),
        ("ctranslate2", "==5.0.0", None),
        ("cupy-cuda11x", "==13.3.0", ("11", "")),
    ],
)
def test_what_a_release_is_built_for(package, specifier, built_for):
    releases = matching_releases(package, specifier)
    assert next(((release.cuda, release.cudnn) for release in releases), None) == built_for


def test_a_build_is_found_by_its_variant_or_its_toolkit():
    def find(framework, version, variant, **options):
        build = find_build(framework, version, "linux/amd64", variant, **options)
        return build and f"{build.version}+{build.variant}"

    assert find("torch", "2.5.1", "cu118") == "2.5.1+cu118"
    assert find("torch", "2.5.1", None) is None
    assert find("torch", "2.5.1", None, cuda=Fact("12.1")) == "2.5.1+cu121"
    assert find("torch", "2.5.1", "rocm6.2", cuda=Fact(absent=True)) is None
    assert find("torch", "2.5.1a0", "cu124") is None
    assert find("torch", "2.5.1a0", ANY_CUDA, nearest=True) == "2.5.1+cu124"
    assert find("torch", "2.5.9", ANY_CUDA, nearest=True) is None
    assert find("tensorflow", "2.19.9", ANY_CUDA, nearest=True) == "2.19.1+cu125"


def test_caps_that_only_a_lock_keeps_to_are_not_judged():
    assert [cap.requirement for cap in caps_of("torch", "2.1.0a0")] == ["numpy<2", "diffusers<0.36"]
    assert [cap.requirement for cap in caps_of("torch", "2.1.0", "lock")] == ["setuptools<70"]
    assert [cap.requirement for cap in caps_of("tensorflow", "2.3.0", "default")] == ["keras<2.5"]
