"""The script that calls NVML on a node: one JSON request a line in, one marked reply a line out.

Its text is sent to the node, so it runs on Python 3.8 and needs nothing but pynvml. It decides nothing.
"""

from __future__ import annotations

import ctypes
import json
import os
import queue
import signal
import sys
import threading
from pathlib import Path
from typing import Any

MARK = "@reconciler-nvml@"
NOT_FOUND = 6
FUNCTION_NOT_FOUND = 13
CAP_SYS_ADMIN = 21
CLEAR, OVERWRITE = 0, 2


class Calls:
    """What the driver may ask for. `select` or `find` chooses the GPU that the later calls act on."""

    nvml: Any = None
    gpu: Any = None

    def start(self, seconds: float) -> dict[str, Any]:
        # The kernel delivers this, so it ends the process even inside a call that never returns.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
        signal.setitimer(signal.ITIMER_REAL, max(seconds, 0.001))
        import pynvml

        self.nvml = pynvml
        pynvml.nvmlInit()
        return {"count": pynvml.nvmlDeviceGetCount(), "root": os.geteuid() == 0, "admin": has_sys_admin()}

    def select(self, index: int) -> str:
        self.gpu = None
        self.gpu = self.nvml.nvmlDeviceGetHandleByIndex(index)
        return text(self.nvml.nvmlDeviceGetUUID(self.gpu))

    def find(self, uuid: str, index: int) -> None:
        """Try where the GPU was last seen first, because a search touches its neighbours and one may hang."""
        failure = self.nvml.NVMLError(NOT_FOUND)
        for candidate in [index, None, *range(self.nvml.nvmlDeviceGetCount())]:
            try:
                if candidate is None:
                    self.gpu = self.nvml.nvmlDeviceGetHandleByUUID(uuid.encode())
                else:
                    self.gpu = self.nvml.nvmlDeviceGetHandleByIndex(candidate)
                if text(self.nvml.nvmlDeviceGetUUID(self.gpu)) == uuid:
                    return
            except self.nvml.NVMLError as error:
                if candidate is None and error.value != FUNCTION_NOT_FOUND:
                    failure = error
        self.gpu = None
        raise failure

    def limit(self) -> int:
        return int(self.nvml.nvmlDeviceGetPowerManagementLimit(self.gpu))

    def draw(self) -> Any:
        return self._optional("GetPowerUsage")

    def bounds(self) -> dict[str, Any]:
        minimum, maximum = self._optional("GetPowerManagementLimitConstraints") or (None, None)
        return {"minimum": minimum, "maximum": maximum, "default": self._optional("GetPowerManagementDefaultLimit")}

    def read(self) -> dict[str, Any]:
        return {
            "limit": self.limit(),
            **self.bounds(),
            "enforced": self._optional("GetEnforcedPowerLimit"),
            "draw": self.draw(),
            "persistence": self._optional("GetPersistenceMode"),
            "name": text(self._optional("GetName") or ""),
        }

    def set_limit(self, milliwatts: int) -> None:
        self.nvml.nvmlDeviceSetPowerManagementLimit(self.gpu, milliwatts)

    def profiles(self) -> dict[str, int]:
        current = self._binding("c_nvmlWorkloadPowerProfileCurrentProfiles_v1_t")()
        self._binding("nvmlDeviceWorkloadPowerProfileGetCurrentProfiles")(self.gpu, ctypes.byref(current))
        return {
            "requested": from_words(current.requestedProfilesMask),
            "supported": from_words(current.perfProfilesMask),
        }

    def update_profiles(self, mask: int, clear: bool) -> None:
        update = self._binding("c_nvmlWorkloadPowerProfileUpdateProfiles_v1_t")()
        update.operation = CLEAR if clear else OVERWRITE
        to_words(mask, update.updateProfilesMask)
        self._binding("nvmlDeviceWorkloadPowerProfileUpdateProfiles_v1")(self.gpu, ctypes.byref(update))

    def request_profiles(self, mask: int, clear: bool) -> None:
        request = self._binding("c_nvmlWorkloadPowerProfileRequestedProfiles_v1_t")()
        to_words(mask, request.requestedProfilesMask)
        verb = "Clear" if clear else "Set"
        self._binding(f"nvmlDeviceWorkloadPowerProfile{verb}RequestedProfiles")(self.gpu, ctypes.byref(request))

    def _binding(self, name: str) -> Any:
        """A binding that is too old fails as a driver that is too old does."""
        if not hasattr(self.nvml, name):
            raise self.nvml.NVMLError(FUNCTION_NOT_FOUND)
        return getattr(self.nvml, name)

    def _optional(self, name: str) -> Any:
        try:
            return self._binding("nvmlDevice" + name)(self.gpu)
        except self.nvml.NVMLError:
            return None


def text(value: str | bytes) -> str:
    """Bindings before 11.515 return bytes."""
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def from_words(words: Any) -> int:
    return sum(word << 32 * place for place, word in enumerate(words.mask))


def to_words(mask: int, words: Any) -> None:
    for place in range(len(words.mask)):
        words.mask[place] = mask >> 32 * place & 0xFFFFFFFF


def has_sys_admin() -> bool | None:
    try:
        capabilities = Path("/proc/self/status").read_bytes().split(b"CapEff:")[1].split()[0]
    except (OSError, IndexError):
        return None
    return bool(int(capabilities, 16) >> CAP_SYS_ADMIN & 1)


def listen(requests: queue.SimpleQueue[bytes]) -> None:
    """Runs beside the NVML calls, so that a dropped connection ends the process even while one hangs."""
    try:
        for line in sys.stdin.buffer:
            requests.put(line)
    finally:
        os._exit(0)


def main() -> None:
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=listen, args=(requests,), daemon=True).start()
    calls = Calls()
    while True:
        name, *arguments = json.loads(requests.get())
        try:
            reply = {"value": getattr(calls, name)(*arguments)}
        except Exception as error:
            reply = {"error": type(error).__name__, "code": getattr(error, "value", None), "text": str(error)}
        # The first newline ends whatever a login script left unfinished.
        os.write(1, f"\n{MARK}{json.dumps(reply)}\n".encode())


if __name__ == "__main__":
    main()
