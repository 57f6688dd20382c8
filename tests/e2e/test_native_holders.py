"""Holders in C++ and Rust programs that have no labels, and what the picture must survive."""

import subprocess

import pytest
from support import ALARMS, PROGRAMS, compile_c, example, line_of, traced, vramtrace

pytestmark = pytest.mark.xdist_group("native-holders")

CPP, RUST = PROGRAMS / "native/holders.cpp", PROGRAMS / "native/holders.rs"


@pytest.fixture(scope="module")
def cpp(tmp_path_factory):
    return compile_c(tmp_path_factory.mktemp("cpp") / "holders", CPP, flags=["-O2"])


def compile_rust(factory, *flags):
    simulated = vramtrace("sim", "--", "printenv", "LD_LIBRARY_PATH").stdout.strip()
    output = factory.mktemp("rust") / "holders"
    subprocess.run(
        ["rustc", "--edition=2024", *flags, "-L", simulated, "-lcuda", "-o", output, RUST], check=True
    )
    return output


@pytest.fixture(scope="module")
def rust(tmp_path_factory):
    return compile_rust(tmp_path_factory, "-g")


@pytest.fixture(scope="module")
def rust_with_lines(tmp_path_factory):
    return compile_rust(tmp_path_factory, "-O", "-Cdebuginfo=line-tables-only")


def leak_of(folder, *program, **options):
    run = traced(folder, *program, **options)
    assert run.stdout == "done\n" and "panicked" not in run.stderr
    (leak,) = run.findings(*ALARMS)
    assert (leak["verdict"], leak["bytes_per_step"]) == ("leak", 1 << 20)
    return leak


@pytest.mark.parametrize(
    ("mode", "container"),
    [
        ("local", "main(): history"),
        ("field", "main(): trainer.logger.outputs"),
        ("table", "main(): trainer.logger.by_step"),
        ("global", "memo"),
        ("queue", "main(): window"),
    ],
)
def test_a_cpp_container_is_named(cpp, tmp_path, mode, container):
    leak = leak_of(tmp_path, cpp, mode)
    assert (leak["container"], leak["stored_at"]["line"]) == (container, line_of(CPP, f'mode == "{mode}"'))


@pytest.mark.parametrize(
    ("mode", "container"),
    [
        ("local", "main(): history"),
        ("table", "main(): server.sessions"),
        ("queue", "main(): server.replay"),
        ("tree", "main(): server.sorted"),
        ("global", "CACHE"),
        ("closure", "main(): callbacks"),
        ("channel", "main(): sender"),
    ],
)
def test_a_rust_container_is_named(rust, tmp_path, mode, container):
    leak = leak_of(tmp_path, rust, mode)
    assert (leak["container"], leak["stored_at"]["line"]) == (container, line_of(RUST, f'"{mode}" =>'))


@pytest.mark.parametrize("mode", ["local", "table", "queue", "closure", "tree", "own-tree"])
@pytest.mark.parametrize("steps", [30, 200])
def test_line_tables_give_the_line_where_it_grew(rust_with_lines, tmp_path, mode, steps):
    line = line_of(RUST, f'"{mode}" =>')
    leak = leak_of(tmp_path, rust_with_lines, mode, steps)
    assert (leak["holder"], leak["stored_at"]["line"]) == (
        f"main(): <the variable used at holders.rs:{line}>",
        line,
    )


@pytest.mark.parametrize(
    ("program", "mode"),
    [("cpp", "lost"), *[(it, mode) for it in ["rust", "rust_with_lines"] for mode in ["forgotten", "cycle"]]],
)
def test_what_nothing_holds_gets_no_holder(request, tmp_path, program, mode):
    assert leak_of(tmp_path, request.getfixturevalue(program), mode)["holder"] is None


@pytest.mark.parametrize("hazard", ["traps", "churn", "fork", "worker", "filter"])
def test_the_program_runs_on_whatever_its_heap_and_threads_do(cpp, tmp_path, hazard):
    assert leak_of(tmp_path, cpp, "queue", hazard)["container"] == "main(): window"


def test_a_large_data_set_does_not_hide_the_holder(cpp, tmp_path):
    assert leak_of(tmp_path, cpp, "local", "dataset")["container"] == "main(): history"


@pytest.mark.parametrize("limit", ["addresses", "data"])
def test_a_process_near_its_memory_limit_gets_no_picture(cpp, tmp_path, limit):
    run = traced(tmp_path, cpp, "lost", limit, 64)
    assert run.stdout == "done\n" and "near its limit of host memory" in run.stderr
    assert [leak["bytes_per_step"] for leak in run.findings(*ALARMS)] == [1 << 20]


def test_a_looser_limit_leaves_room_for_a_smaller_picture(cpp, tmp_path):
    assert leak_of(tmp_path, cpp, "local", "addresses", 700)["container"] == "main(): history"


def test_the_programs_own_allocator_does_not_serve_the_picture(tmp_path):
    leak = leak_of(tmp_path, example("own_allocator"))
    assert leak["stored_at"]["line"] == line_of(PROGRAMS / "native/own_allocator.rs", "history.push")


def test_a_sandbox_that_refuses_reads_has_another_way(cpp, tmp_path):
    refuses = tmp_path / "refuses.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", refuses, PROGRAMS / "holders/refuses_reads.c"], check=True
    )
    assert (
        leak_of(tmp_path / "out", cpp, "local", env={"LD_PRELOAD": str(refuses)})["container"]
        == "main(): history"
    )


def test_no_picture_is_taken_where_nothing_piles_up(cpp, tmp_path):
    findings = traced(tmp_path, cpp, "healthy").findings()
    # A picture would have named `trainer.weights`.
    assert findings and {(it["verdict"], it["holder"]) for it in findings} == {("steady", None)}
