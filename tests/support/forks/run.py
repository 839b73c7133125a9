"""The usual ways to use a Process: run one command, run many at once, or leave one running in the background."""

import os
import signal
from collections import namedtuple
from contextlib import closing, contextmanager
from threading import Thread

from tests.support.command import environment
from tests.support.forks.process import QUICK_RETRIES, Clock, Process

Result = namedtuple("Result", "code out err")


def forked(arguments, folder, *, started=None, env=None, ahead=0, die_at_commit=None, file_size=None):
    """Run one command to its end. Its output is also left in `folder`, to be read after a failure.

    `started(pid)` is called before it begins. Its clock runs `ahead` seconds fast. `file_size` is the most that it may
    write to a file.
    """
    process, files = Process(), (folder / "stdout", folder / "stderr")
    if started:
        started(process.pid)
    if file_size is not None:
        process.limit_file_size(file_size)
    with closing(Clock(ahead)) as clock:
        options = {"waits": QUICK_RETRIES, "die_at_commit": die_at_commit}
        process.begin(arguments, clock, env=environment(env), copy_to=files, **options)
    return process.wait()


@contextmanager
def forking(waits=None):
    """Gives a function that runs (arguments, env) pairs all at once. Each command sees its `env` and nothing else."""
    # The guards that keep tests from a real GPU and a real Slurm are all that is inherited.
    guard = {name: os.environ[name] for name in ["LD_LIBRARY_PATH", "SLURM_CONF"] if name in os.environ}

    def at_once(*commands):
        processes = [Process() for _ in commands]
        for process, (arguments, env) in zip(processes, commands, strict=True):
            process.begin(arguments, clock, env=guard | env, waits=waits)
        while running := [process for process in processes if not process.poll()]:
            running[0].poll(0.1)
        return [Result(*process.outcome) for process in processes]

    with closing(Clock()) as clock:
        yield at_once


class Background:
    """A running command, with as much of Popen's interface as the tests need. A thread copies its output to two files.

    With `disk_full` it can write no file. The other options are those of `Process.begin`.
    """

    def __init__(self, arguments, name, *, clock, env=None, disk_full=False, **options):
        self._process, self.log, self.returncode = Process(), name.with_suffix(".log"), None
        self.pid, self.send_signal, self.read_log = self._process.pid, self._process.signal, self._process.read_log
        if disk_full:
            self.fill_disk()
        files = (name.with_suffix(".out"), self.log)
        self._process.begin(arguments, clock, env=environment(env), copy_to=files, full_exit=True, **options)
        self._collector = Thread(target=self._process.wait, daemon=True)
        self._collector.start()

    def poll(self):
        if outcome := self._process.outcome:
            self.returncode = outcome.code
        return self.returncode

    def wait(self, seconds=60):
        self._collector.join(seconds)
        assert self.poll() is not None, f"the command is still running\n{self.log.read_text()}"
        return self.returncode

    def outcome(self):
        """Wait for its end."""
        self.wait()
        assert "Traceback" not in self._process.stderr, self._process.stderr
        return self._process.outcome

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def freeze(self):
        self.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.send_signal(signal.SIGCONT)

    def fill_disk(self):
        self._process.limit_file_size(0)

    def free_disk(self):
        self._process.limit_file_size(None)
