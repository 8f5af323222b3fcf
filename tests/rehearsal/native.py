"""Builds the rehearsal's C into shared libraries, once for each text. It needs gcc 12 or later on x86-64."""

import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

SOURCES = Path(__file__).with_name("machine")
# Wrapping integers and no fused operations but those asked for: what PTX says.
_COMPILE = ["gcc", "-march=native", "-w", "-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off"]


def build(source, name, *flags):
    """The path of a library with this file name, compiled from the C text `source`."""
    texts = [source, *(path.read_text() for path in sorted(SOURCES.iterdir()))]
    digest = hashlib.sha256("".join(texts).encode()).hexdigest()[:16]
    library = Path(tempfile.gettempdir(), f"xclust-rehearsal-{os.getuid()}", digest, name)
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        scratch = library.with_name(str(os.getpid()))  # another process may be building the same
        command = [*_COMPILE, "-shared", "-fPIC", f"-I{SOURCES}", *flags, "-xc", "-", "-lm", "-o", scratch]
        subprocess.run(command, input=source, text=True, check=True)
        scratch.rename(library)
    return library
