"""The warm process's main script. It is small, because only the modules that it imports have cached bytecode."""

import os
import sys

if __name__ == "__main__":
    # Register this directory as a package without putting its parent on `sys.path`. `type(sys)` is `ModuleType`.
    package = type(sys)("toolcrib_inside")
    package.__path__ = [os.path.dirname(__file__)]
    sys.modules[package.__name__] = package
    sys.path[:] = [directory for directory in sys.path if directory not in package.__path__]
    # A `multiprocessing` child would otherwise run this file again.
    del __file__
    __import__("toolcrib_inside.warm", fromlist=["serve_calls"]).serve_calls(*map(int, sys.argv[1:4]))
