"""Another library that hooks the driver, such as a quota layer, works as it does without vramtrace."""

import subprocess

import pytest
from support import PROGRAMS, compile_c, example, traced, vramtrace

pytestmark = pytest.mark.xdist_group("interposers")

MiB = 1 << 20
VERSIONS = PROGRAMS / "interposers/versioned.map"
# For each kind of library, how it is built and the routes on which it sees a program.
KINDS = {
    "exports, by order": (["-DEXPORTS", "-DNEXT=by_order"], ["linked"]),
    "exports, by handle": (["-DEXPORTS", "-DNEXT=by_handle", "-Wl,--hash-style=sysv"], ["linked"]),
    "exports, by request": (["-DEXPORTS", "-DNEXT=by_request"], ["linked"]),
    "look-ups": (["-DLOOKUPS", "-DNEXT=by_handle"], ["dlsym", "request"]),
    "versioned look-ups": (["-DLOOKUPS", "-DNEXT=by_handle", f"-Wl,--version-script={VERSIONS}"], ["dlsym"]),
    "requests": (["-DREQUESTS", "-DNEXT=by_handle"], ["request"]),
    "everything": (["-DEXPORTS", "-DLOOKUPS", "-DNEXT=by_handle"], ["linked", "dlsym", "request"]),
}
PREPEND = ["sh", "-c", 'LD_PRELOAD="$0 $LD_PRELOAD" exec "$@"']


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return compile_c(tmp_path_factory.mktemp("program") / "program", PROGRAMS / "interposers/program.c")


def quota(folder, kind):
    library = folder / "libquota.so"
    source = PROGRAMS / "interposers/quota.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, *KINDS[kind][0]], check=True)
    return library


def behind_us(library):
    """Puts it after the hooks and before the simulator. The command itself has no driver for it to find."""
    return ["sh", "-c", 'LD_PRELOAD="${LD_PRELOAD%%libcuda.so.1*}$0:libcuda.so.1" exec "$@"', library]


@pytest.mark.parametrize("order", ["behind", "ahead"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_quota_sees_every_allocation_and_so_do_we(program, tmp_path, kind, order):
    library = quota(tmp_path, kind)
    placed = behind_us(library) if order == "behind" else [*PREPEND, library]
    for route in KINDS[kind][1]:
        alone = vramtrace("sim", "--", *PREPEND, library, program, route).stdout
        assert "too much: 2 2\n" in alone and alone.endswith("asked 10\n")
        run = traced(tmp_path / route, *placed, program, route)
        assert run.stdout == alone, route
        assert sum(found["bytes"] for found in run.findings("unfreed")) == 8 * MiB, route


def test_the_malloc_hooks_work_in_front_of_another_dlsym(program, tmp_path):
    placed = behind_us(quota(tmp_path, "everything"))
    assert traced(tmp_path / "out", *placed, program, "dlsym", flags=["--host"]).stdout.endswith("asked 10\n")


def test_guard_mode_says_what_it_cannot_check(program, tmp_path):
    run = traced(
        tmp_path / "out", *behind_us(quota(tmp_path, "everything")), program, "linked", flags=["--guard"]
    )
    assert run.stderr.count("vramtrace: another library intercepts CUDA's allocator") == 1


@pytest.mark.parametrize("name", ["train", "train_installed"])
def test_a_program_that_links_the_library_is_under_the_quota_too(tmp_path, name):
    library = quota(tmp_path, "look-ups")
    env = {"VRAMTRACE_OUTPUT": str(tmp_path / "out")}

    def asked(program):
        output = vramtrace("sim", "--", *PREPEND, library, example(program), "--steps", 3, env=env).stdout
        return int(output.rpartition("asked ")[2])

    assert asked(name) == asked("train_cudarc")
