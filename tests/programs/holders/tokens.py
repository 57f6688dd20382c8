"""Keys and attributes that are the program's data, beside ones that are written in it."""

import contextvars
import functools
import json
import os
import sys
import types

import torch
import vramtrace

token = sys.intern(os.environ["TOKEN"])
new = functools.partial(torch.zeros, 64, 64, device="cuda")

sessions = {token: new()}
# holder: sessions[*]
headers = {f"Bearer {token}": {"val/loss": new()}}
# holder: headers[*]['val/loss']
by_attribute = types.SimpleNamespace(**{token: new()})
# holder: by_attribute.*
call = functools.partial(print, **{token: new()})
# holder: call.keywords[*]
contextvars.ContextVar(token).set(new())
# holder: <a thread's context> -> context variable *
loaded = {json.loads('"state"'): new()}
# holder: loaded['state']
assert "state" in loaded
net = torch.nn.Sequential()
net.add_module("enc" + "oder".lower(), torch.nn.Linear(4, 4, device="cuda"))
averages = {name: new() for name, _ in list(net.named_parameters())[:1]}
# holder: averages['encoder.weight']
vramtrace.report().save(sys.argv[1])
