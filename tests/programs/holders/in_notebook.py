"""In a real Jupyter kernel, a cell whose value is its model is run six times."""

import sys

import nbformat
from nbclient import NotebookClient

TRAIN = """model = torch.nn.Linear(1024, 1024, bias=False).cuda()
for step in range(6):
    model(torch.randn(64, 1024, device='cuda')).mean().item()
model"""
TABLE = """table = pandas.DataFrame({'name': ['a'], 'embedding': [None]})
table.at[0, 'embedding'] = [torch.zeros(1 << 19, device='cuda')]
results = {'best/epoch': torch.zeros(1 << 18, device='cuda')}"""
cells = ["import pandas, torch, vramtrace", TABLE, *[TRAIN] * 6, f"vramtrace.report().save({sys.argv[1]!r})"]
cells += ["%reset -f out", "get_ipython().user_ns_hidden.update(_='',__='',___='')"]
cells += [f"del model; vramtrace.report().save({sys.argv[2]!r})"]
notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
NotebookClient(notebook, kernel_name="python3", timeout=300).execute()
