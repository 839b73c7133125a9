"""Play a short story on a scratch copy of site-config/, through the real command."""

import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

SITE = Path(__file__).resolve().parents[1] / "site-config"

CURTAILMENT = """\
apiVersion: reconciler/v1
kind: LoadTarget
metadata:
  name: curtailment
spec:
  element: utility
  limit: 560kW
"""

# Nothing of the user's may reach the story: not their ledger, their repository, or their hooks and signing key.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(("RECONCILER_", "GIT"))} | {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
}


def play(site: Path) -> None:
    launch, curtailment = site / "groups/launch.yaml", site / "targets/curtailment.yaml"
    standing_by = launch.read_text()

    chapter(
        "1. The first apply",
        "64 simulated nodes start uncapped, at 662 kW. Either feed must be able to carry the hall alone, and may carry "
        "600 kW. Every group gets its floor, and the rest goes to the most important first.",
    )
    git(site, "init", "--quiet")
    commit(site, "Describe the site", show=False)
    reconciler(site, "apply", "--yes")

    chapter(
        "2. A production group steals",
        "A launch needs eight more nodes at full power, and no watt is spare. The plan says whose power it takes. "
        "The victims are lowered and read back before the launch is raised.",
    )
    launch.write_text(standing_by.replace("active: false", "active: true"))
    commit(site, "Start the launch")
    reconciler(site, "plan")
    reconciler(site, "apply", "--yes", summary_only=True)

    chapter(
        "3. A curtailment",
        "The utility asks for 560 kW. Training slows down by less than the 20% that its bundles allow, and no work "
        "is stopped. Production keeps every watt.",
    )
    curtailment.write_text(CURTAILMENT)
    commit(site, "Curtail to 560 kW")
    reconciler(site, "apply", "--yes")

    chapter(
        "4. A release and giveback",
        "The curtailment and the launch end. The launch's GPUs are released, and the power goes back where it was.",
    )
    curtailment.unlink()
    launch.write_text(standing_by)
    commit(site, "End the launch and the curtailment", show=False)
    reconciler(site, "apply", "--yes")

    chapter("5. In step", "The hardware now equals the repository, so there is nothing to do.")
    reconciler(site, "plan", "--detailed-exitcode")
    print("\nTry your own: .venv/bin/reconciler init site && .venv/bin/reconciler apply site")


def chapter(title: str, story: str) -> None:
    print(f"\n{bold(title)}\n{'=' * len(title)}\n{textwrap.fill(story, 100)}")


def bold(text: str) -> str:
    plain = not sys.stdout.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return text if plain else f"\x1b[1m{text}\x1b[0m"


def commit(site: Path, subject: str, *, show: bool = True) -> None:
    git(site, "add", "--all")
    git(site, "-c", "user.name=demo", "-c", "user.email=demo@example.com", "commit", "--quiet", "--message", subject)
    print("\n" + bold(f"$ git commit -m '{subject}'"))
    if show:
        for line in git(site, "show", "--format=", "--unified=0").splitlines():
            if line.startswith(("+", "-")) and not line.startswith("---"):
                print(f"  {line.removeprefix('+++ b/')}")


def git(site: Path, *arguments: str) -> str:
    return subprocess.check_output(["git", *arguments], cwd=site, env=ENVIRONMENT, text=True)


def reconciler(site: Path, *arguments: str, summary_only: bool = False) -> None:
    print("\n" + bold(f"$ reconciler {' '.join(arguments)}" + " | tail -1" * summary_only), flush=True)
    command = [sys.executable, "-m", "reconciler", *arguments]
    done = subprocess.run(command, cwd=site, env=ENVIRONMENT, stdout=subprocess.PIPE if summary_only else None)
    if done.returncode:
        sys.exit(f"reconciler {arguments[0]} exited {done.returncode}, so the story stops here")
    if summary_only:
        print(done.stdout.decode().splitlines()[-1])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="reconciler-demo-") as scratch:
        play(shutil.copytree(SITE, Path(scratch, "site"), ignore=shutil.ignore_patterns(".*")))
