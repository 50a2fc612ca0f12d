"""Put off importing libraries that are loaded at once, though most commands never use them."""

import sys
from importlib import import_module
from importlib.util import find_spec
from threading import RLock
from types import ModuleType
from typing import Any

_loading = RLock()


class _Deferred(ModuleType):
    """Stands for a module until something is asked of it.

    `importlib.util.LazyLoader` would not do: an import statement alone makes it load.
    """

    def __getattr__(self, name: str) -> Any:
        with _loading:
            if sys.modules.get(self.__name__) is self:
                del sys.modules[self.__name__]
        return getattr(import_module(self.__name__), name)


def defer_import(name: str) -> None:
    """Make `import name` free, if it is installed. It loads when first used."""
    if name not in sys.modules and (spec := find_spec(name)):
        sys.modules[name] = _Deferred(name)
        sys.modules[name].__spec__ = spec
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(sys.modules[parent], child, sys.modules[name])
