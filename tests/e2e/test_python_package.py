"""The `vramtrace` module, its pytest plugin and its Jupyter kernel."""

import json
import os
import subprocess
import xml.etree.ElementTree as ElementTree

import pytest
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpecManager
from support import (
    PROGRAMS,
    PYTHON,
    ROOT,
    TIMEOUT,
    command,
    environment,
    line_of,
    report_of,
    traced,
    vramtrace,
)

HERE = PROGRAMS / "package"
PACKAGE = {"PYTHONPATH": str(ROOT / "python"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
PYTEST = [PYTHON, "-m", "pytest", "-p", "vramtrace.pytest_plugin", "-p", "no:cacheprovider", "-c", os.devnull]


def bare(*program, **extra):
    env = environment({**PACKAGE, **extra})
    return subprocess.run(program, env=env, capture_output=True, text=True, timeout=TIMEOUT)


def test_steps_scopes_marks_and_the_report(tmp_path):
    page = tmp_path / "report.html"
    run = traced(tmp_path / "out", PYTHON, HERE / "marked.py", page, env=PACKAGE)
    facts = json.loads(run.stdout)
    assert facts["active"] and facts["recorded"] and facts["has_leak"]
    assert facts["leaks"] == [["kept[*]", 2 << 20]]
    assert facts["now"] == [40 << 20] * 2
    assert facts["text"].splitlines()[2] == "NOW      40.0 MiB live on cuda:0"
    assert "20 marked steps" in facts["text"] and "on the simulated GPU" in facts["text"]
    assert page.read_text().lower().startswith("<!doctype html")
    assert page.stat().st_mode & 0o077 == 0
    (capture,) = run.folder.glob("*.vramtrace")
    assert b"epoch/<eval>" in capture.read_bytes()
    diff = json.loads(vramtrace("diff", capture, "--marks", "before", "after", "--format", "json").stdout)
    assert [(change["holder"], change["bytes_after"]) for change in diff["changes"]] == [
        ("kept[*]", 40 << 20)
    ]


@pytest.mark.parametrize("version", ["3.10", "3.11", "3.12", "3.13", "3.14", "3.15"])
def test_a_scope_follows_its_asyncio_task(tmp_path, version):
    python = subprocess.check_output([ROOT / "scripts/pythons", version], text=True).strip()
    held = {}
    for finding in traced(tmp_path, python, HERE / "tasks.py", env=PACKAGE).findings():
        held[finding["holder"]] = held.get(finding["holder"], 0) + (finding["bytes"] >> 10)
    assert held == {"a": 1, "b": 2, "decorated": 4 + 5, "parent/child": 6, "main": 8, None: 3 + 7 + 9 + 10}


def test_the_module_is_harmless_without_the_shim():
    program = (
        "import vramtrace as v\n"
        "with v.scope('a\\0\\ud800'): v.step(); v.mark('m')\n"
        "r = v.report(); print(v.is_active(), r.recorded, r.has_leak, r.findings); print(r)"
    )
    done = bare(PYTHON, "-W", "error", "-c", program)
    assert done.stdout.splitlines() == [
        "False False False []",
        "vramtrace: nothing was recorded, so nothing is known about leaks: "
        "this process was not started with `vramtrace run`",
    ], done.stderr


def test_the_plugin_fails_the_tests_that_retain_memory(tmp_path):
    suite, results, suppressions = HERE / "suite.py", tmp_path / "results.xml", tmp_path / "known"
    suppressions.write_text("holder:*known*\n")
    env = {**PACKAGE, "VRAMTRACE_SUPPRESSIONS": str(suppressions)}
    traced(tmp_path / "out", *PYTEST, "--vramtrace", f"--junitxml={results}", suite, env=env, status=1)
    cases = list(ElementTree.parse(results).iter("testcase"))
    failures = {case.get("name"): case[0].text for case in cases if len(case)}
    assert len(cases) == 10
    assert set(failures) == {
        "test_keeps_a_result",
        "test_keeps_more_than_it_may",
        "test_has_a_bad_marker",
        "test_fails_by_itself",
    }
    finding = failures["test_keeps_a_result"]
    assert "retained 2.00 MiB, on the simulated GPU" in finding
    assert f"suite.py:{line_of(suite, '# the leak')} " in finding and "suite.results[*]" in finding
    assert '"lots": expected a size' in failures["test_has_a_bad_marker"]
    assert "vramtrace" not in failures["test_fails_by_itself"]


def test_the_plugin_refuses_to_pass_tests_that_it_cannot_check(tmp_path):
    (tmp_path / "test_nothing.py").write_text("def test_nothing(): pass\n")
    refused = bare(*PYTEST, "--vramtrace", tmp_path)
    assert refused.returncode == 4 and "not started with `vramtrace run`" in refused.stderr
    assert bare(*PYTEST, tmp_path).returncode == 0


def test_a_jupyter_kernel_displays_the_report(tmp_path):
    path = f"{command().parent}:{os.environ['PATH']}"
    options = ["--prefix", tmp_path, "--", "--sim", "-o", tmp_path / "out"]
    installed = bare(PYTHON, "-m", "vramtrace.jupyter", *options, PATH=path)
    assert installed.returncode == 0, installed.stderr

    kernels = KernelSpecManager(kernel_dirs=[str(tmp_path / "share/jupyter/kernels")])
    connection = str(tmp_path / "kernel.json")
    manager = KernelManager(kernel_name="vramtrace", kernel_spec_manager=kernels, connection_file=connection)
    manager.shutdown_wait_time = TIMEOUT
    manager.start_kernel(env=environment({**PACKAGE, "IPYTHONDIR": str(tmp_path / "ipython")}), cwd=tmp_path)
    client, shown = manager.blocking_client(), []
    try:
        client.start_channels()
        client.wait_for_ready(timeout=TIMEOUT)
        for cell in [
            "import torch, vramtrace\nkept = {'<b>': []}",
            "for _ in range(30):\n    kept['<b>'].append(torch.zeros(1 << 18, device='cuda'))",
            "vramtrace.report()",
        ]:
            reply = client.execute_interactive(cell, output_hook=shown.append, timeout=TIMEOUT)
            assert reply["content"]["status"] == "ok", reply["content"]
    finally:
        client.stop_channels()
        manager.shutdown_kernel()
    (result,) = [message["content"]["data"] for message in shown if message["msg_type"] == "execute_result"]
    assert "LEAK" in result["text/plain"] and "kept['<b>'][*]" in result["text/plain"]
    assert "&lt;b&gt;" in result["text/html"] and "<b>" not in result["text/html"]
    assert report_of(tmp_path / "out")["processes"]
