"""What filled the device, why it ran out, and whether each remedy saves what the report says."""

import json
import re
from types import SimpleNamespace

import pytest
from support import PROGRAMS, PYTHON, report_of, vramtrace

pytestmark = pytest.mark.xdist_group("peaks")

HERE = PROGRAMS / "peaks"
MIB = 1 << 20
TRAINING = {"smaller_batch", "checkpoint", "narrower_dtype", "lighter_optimizer", "shard", "freeze"}
# The arguments of models.py, and the remedies to apply.
PRICED = {
    "transformer": (["transformer", "16"], TRAINING),
    "convolutional": (["convolutional", "32"], TRAINING),
    "recurrent": (["recurrent", "32"], TRAINING),
    "small_batch": (["transformer", "1"], {"fused_optimizer"}),
    "transformer_evaluation": (["transformer", "16", "evaluate", ""], {"no_grad"}),
    "convolutional_evaluation": (["convolutional", "32", "evaluate", ""], {"no_grad"}),
    "recurrent_evaluation": (["recurrent", "32", "evaluate", ""], {"no_grad"}),
}


def memory(size):
    return {"VRAMTRACE_SIM_MEMORY": size}


# Heavy imports come last, as they slow every later fork.
OTHERS = {
    "late": ["moments.py", "late"],
    "idle": ["moments.py", "idle"],
    "gathered": ["moments.py", "gathered"],
    "growth": ["oom_skipped.py", memory("16GiB")],
    "spike": ["long_sample_spike.py"],
    "activations": ["oom_activations.py", memory("4GiB")],
    "model_state": ["oom_optimizer_state.py", memory("4GiB")],
}
SHORTAGES = ["growth", "spike", "activations", "model_state"]


def fork_each(launcher, jobs):
    arguments = json.dumps([[str(HERE / script), *rest] for script, *rest in jobs.values()])
    done = vramtrace(*launcher, "--", PYTHON, PROGRAMS / "fork_cases.py", input=arguments)
    return dict(zip(jobs, map(json.loads, done.stdout.splitlines()), strict=True))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("peaks")


@pytest.fixture(scope="module")
def runs(folder):
    jobs = {name: ["models.py", str(folder / name), *arguments] for name, (arguments, _) in PRICED.items()}
    jobs["too_small"] = ["models.py", str(folder / "too_small"), "transformer", "16", memory("1536MiB")]
    jobs["snapshots"] = ["moments.py", "snapshots", str(folder)]
    runs = {}
    for name, run in fork_each(["run", "--sim", "-o", folder / "out"], jobs | OTHERS).items():
        (capture,) = folder.glob(f"out/*-{run['pid']}-*.vramtrace")
        (process,) = report_of(capture)["processes"]
        peak, shortages = process["devices"][0]["peak"], process["out_of_memory"]
        runs[name] = SimpleNamespace(capture=capture, process=process, peak=peak, shortages=shortages)
    return runs


def remedies(moment):
    return {remedy["kind"]: remedy for remedy in moment["remedies"]}


@pytest.fixture(scope="module")
def measured(folder, runs):
    """PyTorch's own peak, by the name of a run and the remedy that was applied to it."""
    jobs = {}
    for name, (arguments, kinds) in PRICED.items():
        for kind, remedy in remedies(runs[name].peak).items():
            if kind in kinds:
                result = str(folder / f"{name}-{kind}")
                jobs[name, kind] = ["models.py", result, *arguments[:2], kind, remedy["action"]]
    fork_each(["sim"], jobs)
    return lambda *names: int((folder / "-".join(names)).read_text())


@pytest.mark.parametrize(
    ("name", "kind"), [(name, kind) for name, (_, kinds) in PRICED.items() for kind in sorted(kinds)]
)
def test_a_remedy_saves_what_it_says(runs, measured, name, kind):
    saved = measured(name) - measured(name, kind)
    assert remedies(runs[name].peak)[kind]["saves_bytes"] == pytest.approx(saved, rel=0.1)


@pytest.mark.parametrize("name", PRICED)
def test_the_budget_adds_up_to_pytorchs_own_peak(runs, measured, name):
    peak = runs[name].peak
    assert sum(peak["by_role"].values()) == peak["live_bytes"] == measured(name)


def test_the_budget_has_roles_modules_and_shapes(runs):
    peak = runs["transformer"].peak
    weights = 4 * (6 * (12 * 640 * 640 + 13 * 640) + 2 * 4000 * 640 + 4000)
    assert peak["by_role"]["parameter"] == pytest.approx(weights, rel=0.02)
    assert peak["by_role"]["optimizer_state"] == pytest.approx(2 * weights, rel=0.04)
    assert peak["by_role"]["gradient"] == pytest.approx(4 * 4000 * 640, rel=0.02)
    modules = {share["module"]: share for share in peak["by_module"]}
    assert (modules["blocks.*.mlp.1"]["class"], modules["blocks.*.mlp.1"]["layers"]) == ("GELU", 6)
    assert modules["head"]["by_role"]["gradient"] == peak["by_role"]["gradient"]
    (gelu,) = [tensor for tensor in peak["largest"] if tensor["operator"] == "gelu"]
    assert (gelu["shape"], gelu["dtype"], gelu["count"]) == ([16, 250, 2560], "float32", 6)
    assert (gelu["role"], gelu["module"]) == ("activation", "blocks.*.mlp.1")
    assert "self.mlp(" in gelu["site"]["source"]


def test_each_peak_has_its_phase(runs):
    phases = [runs[name].peak["phase"] for name in ("transformer", "small_batch", "transformer_evaluation")]
    assert phases == ["backward", "optimizer", "forward"]
    assert runs["gathered"].peak["phase"] == "evaluation"


def test_a_peak_long_after_the_warm_up_has_its_shapes(runs):
    peak = runs["late"].peak
    assert peak["largest"][0]["shape"] == [1024, 16, 512]
    assert 3 < peak["live_bytes"] / peak["usual_peak_bytes"] < 4
    assert "checkpoint" in remedies(peak)


@pytest.mark.parametrize(
    ("name", "holder", "mib"), [("idle", "spare|kept", 100), ("gathered", "outputs", 312)]
)
def test_what_is_idle_or_gathered_can_be_dropped(runs, name, holder, mib):
    remedy = remedies(runs[name].peak)["drop_idle"]
    assert re.search(holder, remedy["action"])
    assert remedy["saves_bytes"] == pytest.approx(mib * MIB, rel=0.05)


def test_a_snapshot_has_the_roles_that_its_frames_allow(runs, folder):
    ours = runs["snapshots"].peak["by_role"]
    whole, late = (
        report_of(folder / f"{name}.pickle")["processes"][0]["devices"][0]["peak"]
        for name in ("whole", "late")
    )
    for role in ("parameter", "gradient", "optimizer_state", "activation"):
        assert whole["by_role"][role] == pytest.approx(ours[role], rel=0.02)
    # What is older than the trace may have no frames, and is then never said to scale with the batch.
    assert late["by_role"]["activation"] == pytest.approx(ours["activation"], rel=0.02)
    assert late["by_role"]["temporary"] <= ours["temporary"] + MIB
    assert "activations" in vramtrace("report", folder / "late.pickle").stdout


@pytest.mark.parametrize("kind", SHORTAGES)
def test_a_shortage_has_its_true_cause(runs, kind):
    assert runs[kind].shortages
    for shortage in runs[kind].shortages:
        assert (shortage["kind"], shortage["fragmentation"]) == (kind, False)
        assert sum(shortage["budget"]["by_role"].values()) == shortage["live_bytes"]
        assert shortage["remedies"][0]["enough"] is not False


def test_a_first_step_counts_what_is_still_to_come(runs, measured):
    shortage = runs["model_state"].shortages[0]
    assert re.search(r"no batch size fits.* of state for AdamW still to come", shortage["cause"])
    assert remedies(shortage)["lighter_optimizer"]["enough"]
    assert not remedies(shortage).get("smaller_batch", {}).get("enough")

    shortage = runs["too_small"].shortages[0]
    assert shortage["needed_bytes"] == pytest.approx(measured("transformer"), rel=0.1)
    for kind in ("checkpoint", "narrower_dtype"):
        assert remedies(shortage)[kind]["enough"] and measured("transformer", kind) < shortage["room_bytes"]


def test_a_spike_names_its_tensor_and_the_usual_peak(runs):
    (shortage,) = runs["spike"].shortages
    largest = shortage["budget"]["largest"][0]
    assert (largest["shape"], largest["holder"]) == ([8, 400, 9000, 500], "transducer_loss(): lattice")
    assert re.search(r"\d{3} times the usual peak", shortage["cause"])
    assert shortage["remedies"][0]["kind"] == "limit_input"


def test_the_text_gives_the_cause_the_layer_and_the_fix(runs):
    text = vramtrace("report", runs["activations"].capture).stdout
    assert re.search(r"OUT OF MEMORY on cuda:0, in the forward pass.*: activations do not fit", text)
    assert re.search(r"activations +1\.12 GiB in transformer\.h\.\*\.mlp\.act, 6 layers", text)
    assert "float32[8, 512, 50257] from linear in lm_head" in text
    assert re.search(r"fix +-1\.\d+ GiB, enough: halve the batch", text)
    assert "enough: checkpoint transformer.h.* " in text
