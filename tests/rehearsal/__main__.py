"""`python -m tests.rehearsal MODULE [ARGUMENTS]` runs a module as if the machine had GPUs."""

import runpy
import sys

from tests.rehearsal import install

install()
del sys.argv[0]
runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
