"""Running a WorkChain without the daemon, so that an interrupt also stops its jobs."""

import asyncio
import signal
import weakref
from typing import Any

from aiida import orm
from aiida.engine import Process, ProcessBuilder
from aiida.engine.runners import Runner
from aiida.manage import get_manager

_POLL_SECONDS = 0.25


class _ForegroundRunner(Runner):
    """AiiDA kills a process's children through the broker. Without one, the runner has to know them."""

    def __init__(self) -> None:
        super().__init__(poll_interval=_POLL_SECONDS, persister=get_manager().get_persister())
        self.processes: weakref.WeakSet[Process] = weakref.WeakSet()

    def instantiate_process(self, process: Any, **inputs: Any) -> Process:
        instance = super().instantiate_process(process, **inputs)
        self.processes.add(instance)
        return instance

    async def kill_all(self) -> None:
        from plumpy import ensure_portal

        await ensure_portal()  # killing a job re-enters the event loop
        # Parents first, or they would start the next job.
        while alive := sorted(
            (process for process in self.processes if not process.has_terminated()), key=lambda p: p.node.id
        ):
            for process in alive:
                if not process.is_killing:
                    process.kill(msg_text="Interrupted")
            await asyncio.sleep(_POLL_SECONDS)


def run_in_foreground(builder: ProcessBuilder) -> orm.ProcessNode:
    """Blocks until the process has ended. After Ctrl-C, the node is killed, as is all that it started."""
    runner = _ForegroundRunner()
    node = runner.submit(builder)
    interrupted = asyncio.Event()

    async def supervise() -> None:
        while not node.is_terminated and not interrupted.is_set():
            await asyncio.sleep(_POLL_SECONDS)
        await runner.kill_all()

    previous = {
        number: signal.signal(number, lambda *_: interrupted.set()) for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        runner.run_until_complete(runner.loop.create_task(supervise()))
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    return node
