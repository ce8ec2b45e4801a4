"""Can kernels be compiled: by nvcc, or at run time by NVRTC, Triton or XLA?"""

from collections.abc import Iterator

from envspec.core.findings import Evidence, Finding, NotChecked, Severity, evidence_of
from envspec.core.versions import numbers, shorten
from envspec.knowledge.cuda import compiler_targets, compiles_for, cuda_release
from envspec.knowledge.frameworks import FRAMEWORKS
from envspec.knowledge.nvidia import nvidia_libraries
from envspec.knowledge.packages import known_package, packages_with
from envspec.model import Capability, Fact, Stack, Target
from envspec.rules.limits import toolkit_library_release

RULE = "toolchain-missing"
# From this NVRTC on, PyTorch asks for the GPU's exact capability. With an older one it asks for the newest
# that it knows, and the releases that fail to are in the table of known issues.
_FIRST_NVRTC_ASKED_FOR_THE_EXACT_GPU = (11, 8)
_TRITON_NEEDS = {"cc": "a C compiler", "Python.h": "Python.h"}
_XLA_NEEDS = ("libdevice", "ptxas")


def check_nvcc(stack: Stack, target: Target) -> Iterator[Finding]:
    """Can the nvcc that a spec asks for build extensions for its framework?"""
    nvcc = stack.tool("nvcc")
    for framework in stack.frameworks:
        cuda, title = framework.built_cuda.value, framework.title
        if cuda is None:
            continue
        if nvcc.absent:  # neither the base nor conda-forge has one
            message = f"`nvcc` needs a CUDA {cuda} compiler for {title}, and conda-forge's start at 12.0"
            fix = f"set `base` to an nvidia/cuda {cuda} devel image"
            yield Finding(RULE, "error", message, fix, about="nvcc")
        elif nvcc.value and numbers(nvcc.value)[0] != numbers(cuda)[0]:
            message = f"the base's nvcc is CUDA {nvcc.value}, and extensions for {title} need CUDA {cuda}"
            yield Finding("cuda-mismatch", "error", message, about="nvcc")


def check_nvcc_at_run_time(stack: Stack, target: Target) -> Iterator[Finding]:
    """Warn of a package that compiles kernels as it runs, where there is no nvcc."""
    if not stack.tool("nvcc").absent or any("nvcc" in name for name in stack.packages):
        return
    for name in packages_with("compiles_at_run_time"):
        # A package such as flashinfer-jit-cache holds the kernels of flashinfer-python, prebuilt.
        is_prebuilt = f"{name.removesuffix('-python')}-jit-cache" in stack.packages
        if name in stack.packages and not is_prebuilt:
            message = f"{name} compiles the kernels that were not prebuilt at run time, and there is no nvcc"
            fix = "use a `devel` base or `nvcc: true` in the spec, or prebuild every kernel that the job uses"
            yield Finding(RULE, "warning", message, fix, about=name)


def check_nvrtc(stack: Stack, target: Target) -> Iterator[Finding | NotChecked]:
    """Does PyTorch's NVRTC know the GPU? It compiles some operations, such as `prod`, at first use."""
    torch = stack.framework("torch")
    # A build with no known architectures is for the CPU, or cannot be judged.
    if target.gpu is None or torch is None or not torch.architectures.value:
        return
    release = toolkit_library_release("nvrtc", torch, stack)
    if release is None or numbers(release) < _FIRST_NVRTC_ASKED_FOR_THE_EXACT_GPU:
        return
    known = torch.nvrtc_targets
    if not known.value:  # its file was not read, so the table answers
        known = Fact(compiler_targets(release), source=f"that of CUDA {shorten(release, 2)}")
    if known.value is None:
        yield NotChecked("nvrtc", f"whether NVRTC knows the GPU: the matrix lacks NVRTC {release}")
    elif target.gpu.capability not in known.value:
        message = (
            f"{torch.title} has an NVRTC that does not know {target.gpu.title}, "
            "so the operations that it compiles at run time, such as prod, will fail"
        )
        names = " ".join(capability.sm for capability in known.value)
        evidence = (Evidence("nvrtc", known.source), Evidence("knows", names))
        yield Finding(RULE, "warning", message, evidence=evidence, about=torch.name)


def check_triton(stack: Stack, target: Target) -> Iterator[Finding]:
    """Beside a CUDA build of PyTorch, has Triton a C compiler, Python.h and a ptxas for the GPU?"""
    torch = stack.framework("torch")
    if torch is None or torch.built_cuda.absent:
        return
    if not any(known_package(name).has("triton") for name in stack.packages):
        return
    if lacking := [tool for tool in _TRITON_NEEDS if stack.tool(tool).absent]:
        yield _triton_finding(lacking, stack)
    yield from _judge_ptxas(stack.tool("triton-ptxas"), target, caller="Triton", variable="TRITON_PTXAS_PATH")


def _triton_finding(lacking: list[str], stack: Stack) -> Finding:
    """Report the tools that Triton lacks: a warning if the job seems to use Triton, and else a note."""
    caller = next((name for name in packages_with("runs_triton") if name in stack.packages), None)
    # Triton comes with every PyTorch, so being installed is no sign that it will be used.
    is_configured = any(name.startswith(("TRITON_", "TORCHINDUCTOR_")) for name in stack.env)
    has_compiler = "cc" not in lacking
    will_be_used = any((caller, stack.uses_triton, is_configured, has_compiler))
    severity: Severity = "warning" if will_be_used else "note"
    tools = " and ".join(_TRITON_NEEDS[tool] for tool in lacking)
    message = f"{caller or 'torch.compile'} will fail: Triton needs {tools} at run time"
    fix = "install gcc, libc6-dev and this Python's headers, or put `jit: true` in the spec"
    return Finding(RULE, severity, message, fix, about="triton", involves=(caller or "torch",))


def check_xla(stack: Stack, target: Target) -> Iterator[Finding]:
    """Has each framework that compiles with XLA a libdevice, and a ptxas that knows the GPU?"""
    lacking = [tool for tool in _XLA_NEEDS if stack.tool(tool).absent]
    for framework in stack.cuda_frameworks:
        if not FRAMEWORKS[framework.name].uses_xla(framework.version):
            continue
        if lacking:
            tools = " or ".join(lacking)
            wheel = nvidia_libraries()["nvcc"].wheel_name(numbers(framework.built_cuda.value or "12")[0])
            message = f"{framework.title} will not find {tools}, which XLA needs to compile kernels"
            fix = f"install {wheel}, or set XLA_FLAGS=--xla_gpu_cuda_data_dir=FOLDER"
            yield Finding(RULE, "warning", message, fix, about=lacking[0], involves=(framework.name,))
        for finding in _judge_ptxas(stack.tool("ptxas"), target, caller=framework.title, variable="PATH"):
            yield finding._replace(involves=(framework.name,))


def _judge_ptxas(ptxas: Fact[str], target: Target, caller: str, variable: str) -> Iterator[Finding]:
    """Warn if the ptxas that `caller` runs is too old for the GPU. `variable` can name another one."""
    if not ptxas.value or target.gpu is None:
        return
    capability = target.gpu.capability
    if _toolkit_predates(ptxas.value, capability):
        message = f"{caller} will use the ptxas of CUDA {ptxas.value}, which does not know {capability.sm}"
        fix = f"install a newer ptxas, and name it in {variable}"
        evidence = evidence_of(("ptxas", ptxas.source))
        yield Finding(RULE, "warning", message, fix, evidence=evidence, about="ptxas")


def _toolkit_predates(cuda: str, capability: Capability) -> bool:
    """Whether the GPU is too new for this toolkit's compiler. False where the tables do not tell."""
    release = cuda_release(cuda)
    if release is None:
        return False
    return capability > release.oldest_capability and not compiles_for(release, capability)
