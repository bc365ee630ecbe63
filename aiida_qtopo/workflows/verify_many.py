"""Many verifications, a limited number at a time, none repeated."""

import functools
import os
from typing import Any

from aiida import orm
from aiida.engine import while_
from plumpy import ProcessState

from aiida_qtopo.data.verdict import VerdictData
from aiida_qtopo.errors import Refusal
from aiida_qtopo.workflows.base import EngineWorkChain, why_it_failed
from aiida_qtopo.workflows.preflight import preflight
from aiida_qtopo.workflows.verify import VerifyWorkChain

# A running candidate holds up to five of a daemon worker's 200 slots, and a full worker would deadlock.
_DEFAULT_CAP_WITH_A_QUEUE = 20


class VerifyManyWorkChain(EngineWorkChain):
    """Verifies `structures` in the order of their keys. One that fails does not stop the others."""

    @classmethod
    def define(cls, spec: Any) -> None:
        super().define(spec)
        spec.input_namespace("structures", valid_type=orm.StructureData, dynamic=True)
        spec.input(
            "max_running", valid_type=orm.Int, required=False, help="Default: 20, or what this computer's cores hold."
        )
        spec.input("reuse", valid_type=orm.Bool, default=lambda: orm.Bool(True), help="Take over finished verdicts.")
        spec.outline(cls.line_up, while_(cls.has_work)(cls.collect_finished, cls.fill_free_places))
        spec.output_namespace("verdicts", valid_type=VerdictData, dynamic=True, required=False)

    def line_up(self) -> None:
        self.ctx.waiting = sorted(self.inputs.structures, key=lambda key: (len(key), key))
        self.ctx.running = {}

    def has_work(self) -> bool:
        return bool(self.ctx.waiting or self.ctx.running)

    def collect_finished(self) -> None:
        for key, pk in list(self.ctx.running.items()):
            node = orm.load_node(pk)
            if not node.is_terminated:
                continue
            del self.ctx.running[key]
            if "verdict" in node.outputs:
                self.out(f"verdicts.{key}", node.outputs.verdict)
            else:
                self.say(f"{node.label} ended without a verdict: {why_it_failed(node)}")

    def fill_free_places(self) -> None:
        cap = (
            self.inputs.max_running.value
            if "max_running" in self.inputs
            else default_cap(self.inputs.codes["spin_orbit"].computer)
        )
        while self.ctx.waiting and len(self.ctx.running) < cap:
            key = self.ctx.waiting.pop(0)
            structure = self.inputs.structures[key]
            if self.inputs.reuse and (verdict := self._finished_verdict(structure)):
                self.say(f"{verdict.base.attributes.get('formula')}: already verified (verdict {verdict.pk})")
                self.out(f"verdicts.{key}", verdict)
            else:
                self.ctx.running[key] = self.launch(key, self.child(VerifyWorkChain, structure=structure)).pk
        self.to_context(**{f"awaited.{key}": orm.load_node(pk) for key, pk in self.ctx.running.items()})

    def _finished_verdict(self, structure: orm.StructureData) -> VerdictData | None:
        try:
            fingerprint = preflight(self.engine, structure).fingerprint
        except Refusal:
            return None  # its own WorkChain records the refusal
        query = orm.QueryBuilder().append(VerdictData, filters={"attributes.fingerprint": fingerprint})
        verdicts = query.order_by({VerdictData: {"id": "desc"}}).all(flat=True)
        return next((verdict for verdict in verdicts if verdict.base.attributes.get("failure") is None), None)

    # A WorkChain waits for all that it awaits. These two make it go on as soon as any one has ended.

    def _action_awaitables(self) -> None:
        watched: set[int] = self.__dict__.setdefault("_watched", set())  # not in a checkpoint: callbacks are not either
        for awaitable in self._awaitables:
            if awaitable.pk not in watched:
                watched.add(awaitable.pk)
                self.runner.call_on_process_finish(
                    awaitable.pk, functools.partial(self.call_soon, self._wake, awaitable.pk)
                )

    def _wake(self, pk: int) -> None:
        self.__dict__["_watched"].discard(pk)  # if this comes during a step, the next wait watches it anew
        if self.state == ProcessState.WAITING:
            self.ctx.pop("awaited", None)
            self.resume()


def default_cap(computer: orm.Computer) -> int:
    """Without a queue, every submitted job runs at once."""
    if computer.scheduler_type != "core.direct":
        return _DEFAULT_CAP_WITH_A_QUEUE
    cores = (os.cpu_count() or 1) if computer.transport_type == "core.local" else 1
    return max(1, cores // (computer.get_default_mpiprocs_per_machine() or 1))
