"""Loads the walk's modules from the shim's copy of them, leaving `sys.modules` as it was."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any


class Loader:
    def __init__(self, sources: "dict[str, str]") -> None:
        self.sources = sources
        self.builtins: dict[str, Any] = {**vars(sys.modules["builtins"]), "__import__": self.load}
        future = type(sys)("__future__")
        vars(future)["annotations"] = None
        self.modules: dict[tuple[str, int], ModuleType] = {("__future__", 0): future}

    def load(
        self, name: str, _globals: object = None, _locals: object = None, _names: object = (), level: int = 0
    ) -> "ModuleType":
        if (name, level) not in self.modules:
            self.modules[name, level] = self.ours(name) if level else self.standard(name)
        return self.modules[name, level]

    def ours(self, name: str) -> "ModuleType":
        module = type(sys)(f"vramtrace._walk.{name}")
        vars(module)["__builtins__"] = self.builtins
        exec(compile(self.sources[name], f"<vramtrace>/{name}.py", "exec", dont_inherit=True), vars(module))
        return module

    def standard(self, name: str) -> "ModuleType":
        if name in sys.modules:
            return sys.modules[name]
        built_in = sys.modules["_frozen_importlib"].BuiltinImporter
        spec = built_in.find_spec(name)
        if spec is None:
            raise ImportError(f"the walk imports only built-in modules, not {name}")
        module: ModuleType = built_in.create_module(spec)
        built_in.exec_module(module)
        # Older built-in modules register themselves.
        sys.modules.pop(name, None)
        return module
