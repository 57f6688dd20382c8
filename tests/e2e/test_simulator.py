"""The simulated GPU keeps NVIDIA's documented rules, and ends a program that breaks them."""

import json
import re
from collections import defaultdict

import pytest
from support import PROGRAMS, PYTHON, compile_c, cuda_include, vramtrace

pytestmark = pytest.mark.xdist_group("simulator")

SOURCES = PROGRAMS / "sim"
BREACH = 86
LAWFUL = [
    (source, name)
    for source in ("streams", "memory", "toolkit")
    for name in re.findall(r"^SCENARIO\((\w+)\)", (SOURCES / f"{source}.cpp").read_text(), re.M)
]
BREACHES = {
    name: message
    for message, name in re.findall(
        r"^// (.*)\nSCENARIO\((\w+)\)", (SOURCES / "breaches.cpp").read_text(), re.M
    )
}


def simulated(*program, status=0, input=None, **settings):
    env = {f"VRAMTRACE_SIM_{name.upper()}": value for name, value in {"devices": "2", **settings}.items()}
    return vramtrace("sim", "--", *program, env=env, status=status, input=input)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sim")

    def build(name):
        if not (folder / name).exists():
            compile_c(folder / name, SOURCES / f"{name}.cpp", flags=["-std=c++17", "-O0"])
        return folder / name

    return build


@pytest.mark.parametrize(("source", "name"), LAWFUL)
def test_documented_behaviour(built, source, name):
    simulated(built(source), name)
    # Products are computed only with checks on.
    if name != "small_products_are_computed":
        simulated(built(source), name, checks="off")


@pytest.mark.parametrize("name", BREACHES)
def test_a_breach_ends_the_program_at_the_guilty_call(built, name):
    *_, marker, verdict = simulated(built("breaches"), name, status=BREACH).stderr.splitlines()
    assert marker == "lawful so far"
    assert verdict.startswith("vramtrace sim: breach: ") and re.search(BREACHES[name], verdict)


def test_every_breach_has_its_message(built):
    assert simulated(built("breaches")).stdout.split() == sorted(BREACHES)


def test_checks_off_judges_nothing(built):
    simulated(built("breaches"), "two_writes", checks="off")


QUERY = """
import ctypes
cuda, total, value = ctypes.CDLL("libcuda.so.1"), ctypes.c_size_t(), ctypes.c_int()
statuses = [cuda.cuInit(0)] + [cuda.cuDeviceTotalMem_v2(ctypes.byref(total), 0) for _ in range(3)]
attributes = [cuda.cuDeviceGetAttribute(ctypes.byref(value), a, 0) or value.value for a in (75, 76, 102, 115)]
print([total.value, statuses, attributes])
"""


@pytest.mark.parametrize(
    ("text", "size"),
    [("16GiB", 16 << 30), ("16 GB", 16 << 30), ("1.5g", 3 << 29), ("512M", 1 << 29), ("8388608", 1 << 23)],
)
def test_memory_takes_sizes_as_people_type_them(text, size):
    assert json.loads(simulated(PYTHON, "-c", QUERY, memory=text).stdout)[0] == size


def test_settings_shape_the_device():
    done = simulated(PYTHON, "-c", QUERY, capability="9.0", without="vmm", fail="cuDeviceTotalMem:1:1:999")
    assert json.loads(done.stdout) == [80 << 30, [0, 0, 999, 0], [9, 0, 0, 1]]
    assert json.loads(simulated(PYTHON, "-c", QUERY, devices="0").stdout)[1][0] == 100


@pytest.mark.parametrize(
    ("name", "value"),
    [("memory", "lots"), ("memory", "-1G"), ("memory", "16"), ("devices", "17"), ("checks", "maybe")]
    + [("fail", "cuNothing"), ("without", "streams"), ("driver", "9.0")],
)
def test_a_bad_setting_gets_one_line(name, value):
    done = simulated(PYTHON, "-c", QUERY, status=None, **{name: value})
    (line,) = [line for line in done.stderr.splitlines() if "VRAMTRACE_SIM_" in line]
    assert done.returncode != 0 and not done.stdout
    assert f"VRAMTRACE_SIM_{name.upper()}" in line and value in line


def test_a_program_that_never_uses_cuda_is_left_alone():
    assert simulated("sh", "-c", "echo 'int x;' | cc -fsyntax-only -x c - && echo done").stdout == "done\n"


def test_each_version_in_the_headers_gets_an_abi_of_its_own():
    versions = defaultdict(set)
    for name, version in re.findall(
        r"\*PFN_(cu\w+?)_v(\d+)\)", (cuda_include() / "cudaTypedefs.h").read_text()
    ):
        versions[name].add(int(version))
    requests = [(name, version, 0) for name in versions for version in sorted(versions[name])]
    answers = json.loads(simulated(PYTHON, SOURCES / "lookups.py", "ask", input=json.dumps(requests)).stdout)
    symbols = defaultdict(list)
    for (name, _, _), answer in zip(requests, answers, strict=True):
        if answer:
            symbols[name].append(tuple(answer["exports"]))
    assert len(symbols) > 130
    assert not {name: found for name, found in symbols.items() if len(set(found)) < len(found)}


@pytest.mark.parametrize("backend", ["backend:native", "backend:cudaMallocAsync", "expandable_segments:True"])
def test_pytorch_runs_unmodified(backend):
    settings = [f"PYTORCH_ALLOC_CONF={backend}", "CUBLAS_WORKSPACE_CONFIG=:0:0", "CUBLASLT_WORKSPACE_SIZE=0"]
    settings.append("USE_PYTORCH_KERNEL_CACHE=0")
    seen = json.loads(simulated("env", *settings, PYTHON, SOURCES / "torch_features.py").stdout)
    held = seen.pop("mib")
    # A published run on a real GPU gives these two figures. The other backends round blocks differently.
    slack = 0 if backend == "backend:native" else 0.1
    assert [held[0], held[10]] == pytest.approx([51.64, 119.24], abs=slack)
    assert seen == {
        "cudnn": True,
        "lstm": True,
        "product": [[5, 14], [14, 50]],
        "replayed": [[0, 1, 2], [3, 4, 5]],
        "out_of_memory": True,
    }
