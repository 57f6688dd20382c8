"""A healthy inference job on a worker thread, as Gradio, FastAPI and Streamlit run it. It needs 12.1 GiB."""

import concurrent.futures

import torch


@torch.no_grad()
def job():
    net = torch.nn.Sequential(*[torch.nn.Linear(1024, 1024, bias=False) for _ in range(24)]).cuda()
    for _ in range(100):
        net(torch.empty(4 << 18, 1024, device="cuda"))


with concurrent.futures.ThreadPoolExecutor(1) as pool:
    pool.submit(job).result()
print(f"finished, peak {torch.cuda.max_memory_allocated() / 2**30:.1f} GiB")
