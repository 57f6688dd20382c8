"""Each remedy is taken from a report's words and applied to the program, and then the finding must be gone.

A file in tests/programs/remedies has a preamble and many cases. Each begins `# %% name: words of the advice`,
and runs as a program of its own. A remedy that names a line is applied there. For one that gives only code,
the case marks the place with `# fix ...`. One that is only words is written out, under `FOLLOWED`.
"""

import ast
import json
import re
from types import SimpleNamespace

import pytest
from support import ALARMS, PROGRAMS, PYTHON, ROOT, report_of, vramtrace

pytestmark = pytest.mark.xdist_group("remedies")

# Heavy imports come last, as they slow every later fork.
FILES = [PROGRAMS / "remedies" / name for name in ("own_code.py", "torch_and_standard.py", "frameworks.py")]
# Some libraries look for a GPU as they are imported, and a child cannot use CUDA once its parent has.
ENV = {"PYTORCH_NVML_BASED_CUDA_CHECK": "1", "HF_HUB_OFFLINE": "1"}
MARK = re.compile(r"# fix (here|argument|instead\n.*|method of (\w+))")


def cases_in(file):
    preamble, *parts = re.split(r"^# %% (\w+) ?(--host)?: (.*)\n", file.read_text(), flags=re.M)
    for name, flag, words, body in zip(*[iter(parts)] * 4, strict=True):
        yield name, SimpleNamespace(flags=(flag,) if flag else (), words=words, source=preamble + body)


CASES = {name: case for file in FILES for name, case in cases_in(file)}


def replace(source, line, old, new):
    """Replaces the last expression that reads `old` in the statement at a line."""
    nodes = [
        n for n in ast.walk(ast.parse(source)) if isinstance(n, ast.stmt) and n.lineno <= line <= n.end_lineno
    ]
    statement, wanted = max(nodes, key=lambda n: n.lineno), ast.unparse(ast.parse(old))
    found = [n for n in ast.walk(statement) if isinstance(n, ast.expr) and ast.unparse(n) == wanted]
    node = max(found, key=lambda n: (n.lineno, n.col_offset))
    lines = source.split("\n")
    head, tail = lines[node.lineno - 1][: node.col_offset], lines[node.end_lineno - 1][node.end_col_offset :]
    lines[node.lineno - 1 : node.end_lineno] = [head + new + tail]
    return "\n".join(lines)


def insert(source, line, code, side):
    lines = source.split("\n")
    first = max(n.lineno for n in ast.walk(ast.parse(source)) if isinstance(n, ast.stmt) and n.lineno <= line)
    lines.insert(first - 1 if side == "before" else line, re.match(" *", lines[first - 1])[0] + code)
    return "\n".join(lines)


def followed(source, advice):
    """The program after each part of the advice has been done, in the first way that it gives."""
    edits = [re.match(r"at \S+:(\d+), (.*)", part) for part in advice.split(". Also, ")]
    if all(edits) and "FOLLOWED" not in source.split("STEPS = False")[1]:
        for edit in sorted(edits, key=lambda edit: -int(edit[1])):
            line, words = int(edit[1]), edit[2]
            if words.startswith("add "):
                source = insert(
                    source, line, *re.match(r"add `(.*?)` (before|after) that line", words).groups()
                )
            for new, old in re.findall(r"`([^`]*)` in place of `([^`]*)`", words):
                source = replace(source, line, old, new)
        return "import gc\n" * ("import gc" in advice) + source
    if mark := MARK.search(source):
        code = re.search(r"`(.*?)`", advice)[1]
        return source.replace(mark[0], f"{mark[2]}.{code}" if mark[2] else code)
    return source.replace("FOLLOWED, N, STEPS = False", "FOLLOWED, N, STEPS = True")


def run_all(folder, sources):
    """By name: each program's exit status and its findings."""
    runs = {}
    for flags in {CASES[name].flags for name in sources}:
        names = [name for name in sources if CASES[name].flags == flags]
        out = folder / f"out{len(flags)}"
        for name in names:
            (folder / f"{name}.py").write_text(sources[name])
        jobs = json.dumps([[str(folder / f"{name}.py")] for name in names])
        program = [PYTHON, PROGRAMS / "fork_cases.py"]
        done = vramtrace("run", "--sim", *flags, "-o", out, "--", *program, input=jobs, env=ENV)
        processes = {process["pid"]: process for process in report_of(out)["processes"]}
        for name, line in zip(names, done.stdout.splitlines(), strict=True):
            run = runs[name] = SimpleNamespace(**json.loads(line))
            run.errors = "".join(re.findall(rf"File .*/{name}.py.*\n(?: .*\n)*.*", done.stderr))
            run.findings = processes[run.pid]["findings"] if run.pid in processes else []
    return runs


def subject(name, run):
    """The first finding whose advice has the case's words."""
    return next((finding for finding in run.findings if CASES[name].words in finding["advice"]), None)


@pytest.fixture(scope="module")
def chosen(request):
    items = [item for item in request.session.items if item.module is request.module]
    return {item.callspec.params["name"] for item in items if hasattr(item, "callspec")}


@pytest.fixture(scope="module")
def before(tmp_path_factory, chosen):
    sources = {name: case.source for name, case in CASES.items() if name in chosen}
    return run_all(tmp_path_factory.mktemp("before"), sources)


@pytest.fixture(scope="module")
def after(tmp_path_factory, before):
    found = {name: finding for name, run in before.items() if (finding := subject(name, run))}
    sources = {name: followed(CASES[name].source, finding["advice"]) for name, finding in found.items()}
    return run_all(tmp_path_factory.mktemp("after"), sources)


@pytest.mark.parametrize("name", CASES)
def test_the_remedy_as_worded_removes_the_finding(before, after, name):
    assert before[name].status == 0, before[name].errors
    finding = subject(name, before[name])
    assert finding, "\n".join(
        f"{f['verdict']} {f['holder']}: {f['advice']}" for f in before[name].findings[:3]
    )
    assert after[name].status == 0, f"{finding['advice']}\n{after[name].errors}"
    left = [f for f in after[name].findings if f["verdict"] in ALARMS or f["holder"] == finding["holder"]]
    assert not [(f["holder"], f["reason"]) for f in left if f["verdict"] in ALARMS], finding["advice"]
    assert sum(f["bytes"] for f in left) <= finding["bytes"] / 3, finding["advice"]


def test_each_holder_in_the_table_of_libraries_has_a_case():
    table = re.sub(r"\\\n *", "", (ROOT / "crates/analysis/src/libraries/table.rs").read_text())
    rows = [row.replace('\\"', '"') for row in table.split("    Library {") if "sign: Holder(" in row]
    # test_frameworks.py follows IPython's, in a real kernel.
    owners = r"\b(net|optimizer|mask|jobs|plot|cache|accelerator|metric|engine|stack)\b"
    words = [re.sub(owners, "{}", case.words) for case in CASES.values()]
    words += [case.words for case in CASES.values()] + ["%reset -f out"]
    assert len(rows) > 20
    assert [row for row in rows if not any(some in row for some in words)] == []
