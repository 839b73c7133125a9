"""Keep every test away from a real GPU: libnvidia-ml.so.1 resolves to the stand-in, or to nothing."""

import ctypes
import fcntl
import functools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

LIBRARY = "libnvidia-ml.so.1"
FOLDER = "NVML_STAND_IN_BUILD"

# The real sudo would drop LD_LIBRARY_PATH, and so run the agent as root with the real library.
SUDO = """#!/bin/sh
[ "$1" = -n ] && shift
if [ -d "$NVML_STAND_IN" ]; then
    echo "$1" >> "$NVML_STAND_IN/sudo-log"
    [ -f "$NVML_STAND_IN/sudo-refusal" ] && { cat "$NVML_STAND_IN/sudo-refusal" >&2; exit 1; }
fi
exec "$@"
"""


def build(variant="full"):
    """The folder of one variant of the stand-in, compiled once a test run.

    Without a compiler the library is an empty file, at which the loader gives up instead of looking further.
    """
    folder = Path(os.environ[FOLDER]) / variant
    folder.mkdir(exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / LIBRARY).exists():
            (folder / LIBRARY).touch()
            if compiler := shutil.which("cc"):
                flags = ["-shared", "-fPIC", f"-D{variant.upper()}", f"-Wl,-soname,{LIBRARY}"]
                subprocess.run(
                    [compiler, *flags, "-o", folder / LIBRARY, Path(__file__).with_name("nvml.c")], check=True
                )
    return folder


def guarded(env):
    """`env` with a stand-in first on the library path, and the stand-in sudo first on PATH."""
    root = Path(os.environ[FOLDER])
    libraries = [name for name in env.get("LD_LIBRARY_PATH", "").split(":") if name]
    if not libraries or Path(libraries[0]).parent != root:
        libraries.insert(0, str(root / "full"))
    programs = [name for name in env.get("PATH", os.defpath).split(":") if name != str(root / "bin")]
    return {**env, "LD_LIBRARY_PATH": ":".join(libraries), "PATH": ":".join([str(root / "bin"), *programs])}


def install():
    """Guard this process and its children. Returns the folder to remove at the end, if this process made it."""
    made = None
    if FOLDER not in os.environ:
        made = Path(tempfile.mkdtemp(prefix="nvml-stand-in-"))
        # A child that has dropped to another user would pass over a folder that it cannot read.
        made.chmod(0o755)
        (made / "bin").mkdir()
        (made / "bin/sudo").write_text(SUDO)
        (made / "bin/sudo").chmod(0o755)
        os.environ[FOLDER] = str(made)
    library = build() / LIBRARY
    os.environ.update(guarded(os.environ))
    # This process read its library path when it started, but the loader prefers a loaded library of the same name.
    if library.stat().st_size:
        ctypes.CDLL(str(library))
    else:
        sys.modules["pynvml"] = None
    _guard_children()
    return made


def _guard_children():
    """Also those that a test gives an environment of their own, or starts after changing this one."""
    start = subprocess.Popen.__init__

    @functools.wraps(start)
    def start_guarded(self, *arguments, env=None, **options):
        start(self, *arguments, env=guarded(os.environ if env is None else env), **options)

    subprocess.Popen.__init__ = start_guarded
