"""Reports on real programs that run out of memory, and on the ranks of a real torchrun."""

from support import PROGRAMS, PYTHON, line_of, traced, vramtrace

RUNS_OUT = PROGRAMS / "runs_out.py"


def run_out(folder, how):
    run = traced(folder, PYTHON, RUNS_OUT, how, env={"VRAMTRACE_SIM_MEMORY": "1GiB"}, status=1)
    assert "torch.OutOfMemoryError" in run.stderr
    (process,) = run.report["processes"]
    return run.stderr, process["out_of_memory"][-1]


def test_running_out_through_a_leak_names_the_request_and_the_holder(tmp_path):
    text, incident = run_out(tmp_path, "leak")
    assert (incident["requested_bytes"], incident["site"]["line"]) == (
        24 << 20,
        line_of(RUNS_OUT, "24 * MIB"),
    )
    assert not incident["fragmentation"] and "kept growing" in incident["cause"]
    largest = incident["holders"][0]
    assert "kept" in largest["holder"] and largest["bytes"] == incident["live_bytes"]
    assert text.index("OUT OF MEMORY") < text.index("LEAK")


def test_running_out_through_fragmentation_says_so(tmp_path):
    _, incident = run_out(tmp_path, "pinned")
    assert incident["fragmentation"]
    assert (incident["live_bytes"], incident["reserved_bytes"]) == (72 << 20, 600 << 20)


def test_running_into_the_processs_own_cap_says_so(tmp_path):
    _, incident = run_out(tmp_path, "limited")
    assert incident["device_free_bytes"] > 400 << 20 and "a limit on this process" in incident["cause"]


def test_torchrun_gives_one_report_that_singles_out_the_odd_rank(tmp_path):
    script = PROGRAMS / "many_ranks.py"
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=3", "--local-addr=127.0.0.1"]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    run = traced(tmp_path / "out", PYTHON, *torchrun, *rendezvous, script, env={"GLOO_SOCKET_IFNAME": "lo"})
    report = run.report
    ranks = [[report["processes"][at]["rank"] for at in group["processes"]] for group in report["groups"]]
    assert ranks[0] == [2] and [0, 1] in ranks
    assert f"rank 2 differs: leak at many_ranks.py:{line_of(script, 'output = net')}" in run.stderr
    assert run.stderr.count("LEAK") == 1 and "ranks 0-1" in run.stderr

    known = tmp_path / "known.txt"
    known.write_bytes(b"\xef\xbb\xbfholder:outputs*\r\n\r\nsite:gone.py\r\n")
    vramtrace("report", run.folder, "--fail-on-leak", status=23)
    vramtrace("report", run.folder, "--fail-on-leak", "--leak-threshold", "4MiB")
    text = vramtrace("report", run.folder, "--fail-on-leak", "--suppressions", known).stdout
    assert "unused suppression: site:gone.py" in text and "unused suppression: holder" not in text
