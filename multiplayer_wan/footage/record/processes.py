"""Finding a match's engine processes, and removing them and their shared memory."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

ID_FLAG = "+viz_instance_id"
SHARED_MEMORY = Path("/dev/shm")


class EngineProcesses:
    """The engines in one session. A match has a session of its own, which its engines keep even when orphaned."""

    def __init__(self, session: int) -> None:
        self._session = session
        self._ids: set[str] = set()

    def find(self) -> list[psutil.Process]:
        engines = []
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):  # any process may end while it is looked at
                if os.getsid(pid) == self._session and ID_FLAG in (words := (engine := psutil.Process(pid)).cmdline()):
                    self._ids.add(words[words.index(ID_FLAG) + 1])
                    engines.append(engine)
        return engines

    def unlink_shared_memory(self) -> None:
        """That of every engine found so far."""
        for instance in self._ids:
            for path in SHARED_MEMORY.glob(f"ViZDoom*{instance}"):
                path.unlink(missing_ok=True)

    def end(self) -> None:
        """An engine that waits for a peer heeds no gentler signal than a kill."""
        engines = self.find()
        for engine in engines:
            with suppress(psutil.NoSuchProcess):
                engine.kill()
        psutil.wait_procs(engines, timeout=2)
        self.unlink_shared_memory()
