"""Create the state folder, and make a change to its entries durable."""

import os
from contextlib import suppress
from pathlib import Path


def make_folder(folder: Path) -> None:
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        # By default the state lies inside the config repository, where it must not be committed.
        (folder / ".gitignore").write_text("*\n")


def sync_folder(folder: Path) -> None:
    """Its parent too, since the folder itself may be new."""
    for path in (folder, folder.parent):
        with suppress(PermissionError):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
