"""Find and run `squeue` and `scontrol`. The caller sets the time limit, by cancelling. Every failure is a Refusal."""

import asyncio
import os
import secrets
import shutil
import signal
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from reconciler.model.diagnostics import Refusal, refusal

# Slurm runs its hooks with no PATH.
_USUAL_FOLDERS = "/usr/local/bin:/usr/bin:/bin"
# These would narrow the list of jobs, ask another cluster, or hand over credentials.
_WITHHELD = ("SQUEUE_", "SCONTROL_", "SLURM_CLUSTERS", "RECONCILER_")

_Program = Literal["squeue", "scontrol"]


class SlurmCommands(NamedTuple):
    """The paths that the config gives."""

    squeue_path: str | None = None
    scontrol_path: str | None = None

    async def squeue(self, fields: Sequence[str], *filters: str) -> list[list[str]]:
        """Those fields of each job. A job's owner can put any text in some, so each ends in a mark nobody can guess."""
        mark = f"|{secrets.token_hex(16)}|"
        columns = ",".join(f"{field}:0{mark}" for field in fields)
        printed = await self._output("squeue", "--noheader", "--all", "--states=all", f"--Format={columns}", *filters)
        *values, rest = printed.split(mark)
        if rest.strip() or len(values) % len(fields):
            raise unreachable("squeue printed something other than jobs")
        starts = range(0, len(values), len(fields))
        return [[values[start].lstrip("\n"), *values[start + 1 : start + len(fields)]] for start in starts]

    async def scontrol(self, *arguments: str) -> list[str]:
        return (await self._output("scontrol", *arguments)).splitlines()

    def find(self, name: _Program) -> str:
        configured = self.squeue_path if name == "squeue" else self.scontrol_path
        if not configured and self.squeue_path:
            configured = str(Path(self.squeue_path).with_name(name))
        if configured and not shutil.which(configured):
            raise refusal("slurm-path", f"there is no program at {configured}; correct the Site's slurm.{name}")
        if found := configured or shutil.which(name) or shutil.which(name, path=_USUAL_FOLDERS):
            return found
        advice = f"set the Site's slurm.{name} to its path, such as /opt/slurm/bin/{name}"
        raise refusal("slurm-not-found", f"{name} is not on the PATH, nor in /usr/local/bin or /usr/bin; {advice}")

    async def _output(self, name: _Program, *arguments: str) -> str:
        environment = {key: value for key, value in os.environ.items() if not key.startswith(_WITHHELD)}
        pipe = asyncio.subprocess.PIPE
        try:
            process = await asyncio.create_subprocess_exec(
                self.find(name),
                *arguments,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=pipe,
                stderr=pipe,
                env=environment | {"SLURM_TIME_FORMAT": "%s"},
                start_new_session=True,
            )
        except OSError as problem:
            raise unreachable(f"{name} cannot be run: {problem.strerror}") from None
        try:
            printed, complaint = await process.communicate()
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        if process.returncode:
            last = complaint.decode(errors="replace").strip().rpartition("\n")[2][:200]
            raise unreachable(f"{name} failed: {last or f'exit status {process.returncode}'}")
        return printed.decode(errors="replace")


def unreachable(why: str) -> Refusal:
    """Slurm gave no answer that can be trusted."""
    return refusal("slurm-unreachable", why)
