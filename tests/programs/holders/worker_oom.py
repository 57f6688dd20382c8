"""A healthy inference job on a worker thread, as Gradio, FastAPI and Streamlit run one.

Its peak must be the same under vramtrace. A number gives the GiB of one activation (default 4), and --main
runs the job on the main thread.
"""

import concurrent.futures
import sys

import torch

GIB = next((int(a) for a in sys.argv[1:] if a.isdigit()), 4)


@torch.no_grad()
def job():
    net = torch.nn.Sequential(*[torch.nn.Linear(1024, 1024, bias=False) for _ in range(24)]).cuda()
    for _ in range(100):
        net(torch.empty(GIB << 18, 1024, device="cuda"))


if "--main" in sys.argv:
    job()
else:
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(job).result()
print(f"finished, peak {torch.cuda.max_memory_allocated() / 2**30:.1f} GiB")
