"""Run `squeue` and `scontrol` to learn about jobs. No text that a job's owner wrote is read or passed on."""

import asyncio
import os
import re
import shutil
import signal
from contextlib import suppress

is_job_id = re.compile(r"[0-9]{1,20}").fullmatch

# Slurm runs its hooks with no PATH.
_USUAL_FOLDERS = "/usr/local/bin:/usr/bin:/bin"

# A job in any other state, even one that a later Slurm adds, counts as holding its nodes.
_STATES_WITHOUT_NODES = {
    "PENDING", "REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT", "REVOKED", "BOOT_FAIL",
    "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT",
}  # fmt: skip


class SlurmError(Exception):
    """Slurm gave no answer that can be trusted."""


async def jobs_with_nodes() -> set[str]:
    """The ids of all jobs that hold nodes. Raises SlurmError rather than return only some of them."""
    await _check_all_jobs_are_visible()
    rows = [line.split() for line in await _squeue("--format=%A %T")]
    if not all(len(row) == 2 and is_job_id(row[0]) for row in rows):
        raise SlurmError("squeue printed something other than jobs")
    return {job_id for job_id, state in rows if state not in _STATES_WITHOUT_NODES}


async def qos_of(job_id: str) -> str:
    """Empty where the job has none. For an array's last task, squeue also lists the other tasks."""
    for line in await _squeue(f"--jobs={job_id}", "--format=%A %q"):
        listed, _, qos = line.strip().partition(" ")
        if listed == job_id:
            return "" if qos == "(null)" else qos
    raise SlurmError("squeue does not list the job")


async def _check_all_jobs_are_visible() -> None:
    """With PrivateData=jobs, squeue shows most users only their own jobs, and does not say so."""
    if os.geteuid() == 0:
        return
    pairs = (line.partition("=") for line in await _output("scontrol", "show", "config"))
    config = {key.strip(): value.strip() for key, _, value in pairs}
    private = "jobs" in config.get("PrivateData", "").split(",")
    if private and not config.get("SlurmUser", "").endswith(f"({os.geteuid()})"):
        raise SlurmError("PrivateData hides other users' jobs; only root and SlurmUser see them all")


async def _squeue(*arguments: str) -> list[str]:
    return await _output("squeue", "--noheader", "--all", "--states=all", *arguments)


async def _output(name: str, *arguments: str) -> list[str]:
    """The caller sets the time limit, by cancelling."""
    program = shutil.which(name) or shutil.which(name, path=_USUAL_FOLDERS)
    if program is None:
        raise SlurmError(f"{name} is not installed, or not on the PATH")
    # These would narrow the list of jobs, ask another cluster, or hand over credentials.
    withheld = ("SQUEUE_", "SCONTROL_", "SLURM_CLUSTERS", "RECONCILER_")
    pipe = asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(
            program,
            *arguments,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=pipe,
            stderr=pipe,
            env={key: value for key, value in os.environ.items() if not key.startswith(withheld)},
            start_new_session=True,
        )
    except OSError as problem:
        raise SlurmError(f"{name} cannot be run: {problem.strerror}") from None
    try:
        printed, complaint = await process.communicate()
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
    if process.returncode:
        last = complaint.decode(errors="replace").strip().rpartition("\n")[2][:200]
        raise SlurmError(f"{name} failed: {last or f'exit status {process.returncode}'}")
    return [line for line in printed.decode(errors="replace").splitlines() if line.strip()]
