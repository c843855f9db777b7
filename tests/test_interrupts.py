"""One Ctrl-C stops the command line cleanly, wherever it arrives."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import gc, os, signal, sys, threading, time
from probreg import cli
from probreg.cli import commands

def collection(arguments):
    def callback(phase, info):
        gc.callbacks.remove(callback)
        signal.raise_signal(signal.SIGINT)
    gc.callbacks.append(callback)
    gc.collect()
    time.sleep(5)

def compilation(arguments):
    import jax, jax.numpy as jnp
    def slow_to_compile(x):
        for step in range(150):
            x = jnp.sort(jnp.sin(x) @ x + step, axis=step % 2)
        return x
    lowered = jax.jit(slow_to_compile).lower(jnp.ones((8, 8)))
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    lowered.compile()
    time.sleep(5)

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
commands.fit = globals()[sys.argv.pop()]
sys.exit(cli.main())
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
@pytest.mark.parametrize("moment", ["collection", "compilation"])
def test_ctrl_c_is_neither_lost_nor_a_crash(moment, tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, "fit", "data.csv", "y ~ x", moment],
        env=os.environ | {"XDG_CACHE_HOME": str(tmp_path)},  # so that it really compiles
        capture_output=True,
        text=True,
        check=False,
    )
    assert (done.returncode, done.stderr) == (130, "probreg: error: Interrupted.\n")
