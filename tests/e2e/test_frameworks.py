"""Holders in programs on real frameworks."""

import json
import re

from support import ALARMS, PROGRAMS, PYTHON, ROOT, traced

HERE = PROGRAMS / "holders"


def test_a_trainer_callbacks_own_list_is_the_container(tmp_path):
    run = traced(tmp_path / "out", PYTHON, HERE / "in_trainer.py", tmp_path)
    (leak,) = run.findings(*ALARMS)
    assert re.search(r"\n +in \S+/modeling_distilbert\.py:\d+, module \S+ ", run.stderr)
    samples = "trainer.callback_handler.callbacks[*].samples"
    assert (leak["holder"], leak["container"], leak["also_held_by"]) == (f"{samples}[*]", samples, [])
    assert leak["stored_at"]["source"] == "self.samples.append(outputs.hidden_states[-1])"
    assert leak["retained_bytes"] == leak["bytes"]
    assert "store `outputs.hidden_states[-1].detach().cpu()`" in leak["advice"] and samples in leak["advice"]


def test_a_lightning_module_is_named_as_the_user_names_it(tmp_path):
    (leak,) = traced(tmp_path, PYTHON, HERE / "in_lightning.py").findings(*ALARMS)
    assert (leak["holder"], leak["container"], leak["also_held_by"]) == (
        "model.outputs[*]",
        "model.outputs",
        [],
    )


def test_a_jupyter_kernel_gets_every_reference_that_must_be_cut(tmp_path):
    report, reset = tmp_path / "report.json", tmp_path / "reset.json"
    traced(
        tmp_path / "out",
        PYTHON,
        HERE / "in_notebook.py",
        report,
        reset,
        env={"PYTHONPATH": str(ROOT / "python")},
    )
    (process,) = json.loads(report.read_text())["processes"]
    findings = {finding["holder"]: finding for finding in process["findings"]}
    models = findings["Out[*].parameters()"]
    assert models["retained_bytes"] == 0
    assert {f"_{cell}.parameters()" for cell in range(3, 9)} <= set(models["also_held_by"])
    assert "results['best/epoch']" in findings
    assert [holder for holder in findings if holder and holder.startswith("table._mgr -> inside ")]
    assert (models["sites"][0]["file"], models["sites"][0]["line"]) == ("In[8]", 1)
    assert models["sites"][0]["source"].startswith("model = torch.nn.Linear(")

    assert "%reset -f out, then get_ipython().user_ns_hidden.update(_='',__='',___='')," in models["advice"]
    before, after = (json.loads(path.read_text())["processes"][0]["now"] for path in (report, reset))
    assert before["devices"][0]["live_bytes"] - after["devices"][0]["live_bytes"] == 6 * (4 << 20)
