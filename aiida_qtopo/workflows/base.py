"""What the WorkChains that run DFT have in common."""

from functools import cached_property
from typing import Any

from aiida import orm
from aiida.engine import ProcessBuilder, WorkChain

from aiida_qtopo.engines.base import Engine
from aiida_qtopo.engines.choice import load_engine


class EngineWorkChain(WorkChain):
    @classmethod
    def define(cls, spec: Any) -> None:
        super().define(spec)
        spec.input_namespace("codes", valid_type=orm.AbstractCode, dynamic=True, help="By role, with `analysis`.")
        spec.input("settings", valid_type=orm.Dict, help="The protocol with its overrides, and the engine's name.")

    @cached_property
    def engine(self) -> Engine:
        return load_engine(self.inputs.codes, self.inputs.settings.get_dict())

    def say(self, message: str) -> None:
        self.report(f"{self.node.label}: {message}" if self.node.label else message)

    def launch(self, name: str, builder: ProcessBuilder) -> orm.ProcessNode:
        builder.metadata.call_link_label = name  # type: ignore[attr-defined]
        return self.submit(builder)

    def child(self, process: type[WorkChain], **inputs: Any) -> ProcessBuilder:
        """A builder with this WorkChain's codes and settings."""
        builder = process.get_builder()
        builder._update(codes=dict(self.inputs.codes), settings=self.inputs.settings, **inputs)
        return builder


def why_it_failed(node: orm.ProcessNode, engine: Engine | None = None) -> str:
    """The innermost cause: the WorkChains around a failed job only say that a child failed."""
    last = max(node.called, key=lambda child: child.ctime, default=None)
    if last is not None and last.is_terminated and not last.is_finished_ok:
        return why_it_failed(last, engine)
    if node.is_excepted:
        cause = (node.exception or "it raised an exception").strip().splitlines()[-1]
    elif node.is_killed:
        cause = "it was killed"
    else:
        cause = node.exit_message or f"exit status {node.exit_status}"
        if engine and isinstance(node, orm.CalcJobNode) and "retrieved" in node.outputs:
            cause = engine.explain_failure(node) or cause
    # By UUID, which still names the node after an archive is imported.
    return f"{cause.rstrip('.')} ({node.process_label} {node.uuid[:13]})"
