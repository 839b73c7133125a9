"""Run the real command in forks of one warm interpreter, since starting Python costs more than most commands.

As a program, it reads one JSON list of {arguments, env} a line, runs them all at once, and answers with their results.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import namedtuple
from contextlib import ExitStack, contextmanager

Result = namedtuple("Result", "code out err")
_WARM = (
    "cli.commands.apply", "cli.commands.doctor", "cli.commands.reset", "cli.commands.slurm", "cli.main",
    "config.git.revisions", "drivers.redfish.driver", "engine.operations.job_hooks.hook_pass", "render.text.plan",
    "state.open",
)  # fmt: skip


@contextmanager
def forking():
    """Gives a function of any number of (arguments, env) pairs. Each command sees its `env` and nothing else."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-P", __file__], text=True, **pipes) as server:

        def at_once(*commands):
            # The guard that keeps tests from a real GPU is the one thing always inherited.
            guard = {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ}
            asked = [{"arguments": list(map(str, arguments)), "env": guard | env} for arguments, env in commands]
            print(json.dumps(asked), file=server.stdin, flush=True)
            return [Result(*result) for result in json.loads(server.stdout.readline())]

        yield at_once


def _child(command, out, err, gate):
    from reconciler.cli.main import main

    code = 99
    try:
        os.close(gate[1])
        os.read(gate[0], 1)
        for stream, number in ((os.open(os.devnull, os.O_RDONLY), 0), (out.fileno(), 1), (err.fileno(), 2)):
            os.dup2(stream, number)
        os.environ.clear()
        os.environ.update(command["env"])
        sys.argv = ["reconciler", *command["arguments"]]
        main()
    except SystemExit as ended:
        code = ended.code
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        sys.stderr.flush()
        os._exit(code)


def _run(commands):
    with ExitStack() as stack:
        gate, children = os.pipe(), []
        for command in commands:
            files = [stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(2)]
            children.append((os.fork() or _child(command, *files, gate), files))
        for end in gate:
            os.close(end)
        for pid, files in children:
            code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            for file in files:
                file.seek(0)
            yield code, *(file.read() for file in files)


def _serve():
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    from importlib import import_module

    from reconciler.model.documents import envelope, settings
    from reconciler.state import codec

    for module in _WARM:
        import_module(f"reconciler.{module}")
    # Validators are built at first use, which would otherwise be in every child.
    for section in (codec.LAYOUT, codec.RECORD, *codec.FIELDS):
        codec._adapter(section)
    for model in (settings.SlurmSettings, *vars(envelope).values()):
        if isinstance(model, type) and issubclass(model, settings.Strict):
            model.model_rebuild()
    for line in sys.stdin:
        print(json.dumps(list(_run(json.loads(line)))), flush=True)


if __name__ == "__main__":
    _serve()
