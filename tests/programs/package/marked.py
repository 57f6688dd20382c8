"""Uses the whole module. It must run the same with and without vramtrace."""

import json
import sys

import torch
import vramtrace

kept = []


@vramtrace.scope("<eval>")
def evaluate():
    kept.append(torch.zeros(1 << 18, device="cuda"))


vramtrace.mark("before")
for _ in range(20):
    with vramtrace.scope("epoch"):
        evaluate()
        evaluate()
    vramtrace.step()
vramtrace.mark("after")

report = vramtrace.report()
report.save(sys.argv[1])
facts = {
    "active": vramtrace.is_active(),
    "recorded": report.recorded,
    "has_leak": report.has_leak,
    "leaks": [(f["holder"], f["bytes_per_step"]) for f in report.findings if f["verdict"] == "leak"],
    "now": [report.now and report.now["devices"][0]["live_bytes"], torch.cuda.memory_allocated()],
    "text": str(report),
}
print(json.dumps(facts))
