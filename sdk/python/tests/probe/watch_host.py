"""Says when the runtime finds that its host has died. It needs only the standard library."""

import importlib
import sys
import types
from pathlib import Path

# This stands in for the package, whose __init__.py would import gRPC.
package = sys.modules["goplugin"] = types.ModuleType("goplugin")
package.__path__ = [str(Path(__file__).resolve().parents[2] / "src" / "goplugin")]

parent = importlib.import_module("goplugin._process").Parent("")
print("watching", flush=True)
parent.wait()
print("the host has died", flush=True)
