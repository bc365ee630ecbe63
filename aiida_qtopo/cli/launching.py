"""What `qtopo verify` and `qtopo run` share: their DFT options, and how they start a WorkChain."""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from aiida_qtopo.cli.options import echo_json, json_option, profile_option
from aiida_qtopo.errors import Refusal

if TYPE_CHECKING:
    from aiida import orm
    from aiida.engine import ProcessBuilder

INTERRUPTED_STATUS = 130
PROCESS_FAILED_STATUS = 3


def read_yaml(source: Path | str) -> Any:
    from ruamel.yaml import YAML, YAMLError

    try:
        return YAML(typ="safe").load(source)
    except YAMLError as error:
        raise Refusal(f"{source} is not valid YAML: {' '.join(str(error).split())}") from None


class Overrides(click.ParamType):
    """A YAML file; in a campaign file, also the mapping itself."""

    name = "file"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Mapping[str, Any]:
        if not isinstance(value, Mapping):
            value = read_yaml(click.Path(exists=True, dir_okay=False, path_type=Path).convert(value, param, ctx)) or {}  # type: ignore[arg-type]
        if not isinstance(value, Mapping):
            self.fail("it must hold `name: value` lines.", param, ctx)
        return value


_OPTIONS = (
    click.option(
        "--code",
        multiple=True,
        metavar="LABEL",
        help="The DFT code, which chooses the engine.  [default: the only one]",
    ),
    click.option(
        "--protocol",
        type=click.Choice(["fast", "balanced", "paper"]),
        default="balanced",
        help="Accuracy against cost.",
    ),
    click.option("--no-relax", is_flag=True, help="Verify the geometry as given."),
    click.option("--overrides", type=Overrides(), help="YAML with settings that replace the protocol's."),
    click.option(
        "--set",
        "assignments",
        multiple=True,
        metavar="NAME=VALUE",
        help="One setting, as in options.all.queue_name=long.",
    ),
    click.option("--keep-wave-functions", is_flag=True, help="Leave them on the computer after the analysis."),
    click.option(
        "--max-running", type=click.IntRange(1), help="Materials at a time.  [default: 20, or what this computer holds]"
    ),
    click.option("--recompute", is_flag=True, help="Do not reuse finished verifications."),
    click.option(
        "--dry-run", is_flag=True, help="Write the input files under ./dry_run and list the jobs. Run nothing."
    ),
    click.option("--submit", is_flag=True, help="Hand the work to the daemon, and return at once."),
    json_option,
    profile_option,
)


def launch_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@dataclass(frozen=True)
class Launch:
    """The values of `launch_options`."""

    code: tuple[str, ...]
    protocol: str
    no_relax: bool
    overrides: Mapping[str, Any] | None
    assignments: tuple[str, ...]
    keep_wave_functions: bool
    max_running: int | None
    recompute: bool
    dry_run: bool
    submit: bool
    as_json: bool

    @classmethod
    def take(cls, options: dict[str, Any]) -> "Launch":
        return cls(**{name: options.pop(name) for name in cls.__dataclass_fields__})

    def inputs(self) -> dict[str, Any]:
        """Those of `VerifyManyWorkChain`, without the structures."""
        from aiida_qtopo.engines.settings import merge
        from aiida_qtopo.workflows.preflight import protocol_inputs

        flags = {"relax": False} if self.no_relax else {}
        flags |= {"keep_wave_functions": True} if self.keep_wave_functions else {}
        overrides = merge(self.overrides or {}, *map(_assigned, self.assignments), flags)
        cap = {"max_running": self.max_running} if self.max_running else {}
        return protocol_inputs(self.code, self.protocol, overrides) | cap | {"reuse": not self.recompute}

    def start(self, builder: "ProcessBuilder") -> "orm.ProcessNode | None":
        """The finished node; or None, if it went to the daemon."""
        from aiida_qtopo.workflows.foreground import run_in_foreground

        if self.submit:
            self._submit(builder)
            return None
        show_progress()
        node = run_in_foreground(builder)
        if node.is_killed:
            click.echo(
                "Interrupted, and the jobs are stopped. The same command goes on from what has finished.", err=True
            )
            raise SystemExit(INTERRUPTED_STATUS)
        return node

    def _submit(self, builder: "ProcessBuilder") -> None:
        from aiida.common.exceptions import AiidaException
        from aiida.engine import submit
        from aiida.manage import get_manager

        try:
            daemon = get_manager().get_daemon_client()
            if not daemon.is_daemon_running:
                click.echo("Starting the daemon; `verdi daemon stop` ends it.", err=True)
                daemon.start_daemon(timeout=60)
            node = submit(builder)
        except AiidaException as error:
            raise Refusal(f"The daemon could not take the work: {error}") from error
        if self.as_json:
            echo_json({"pk": node.pk, "uuid": node.uuid})
        else:
            click.echo(f"Submitted as process {node.pk}. Follow it with `qtopo status`, and read `qtopo results`.")


def _assigned(assignment: str) -> dict[str, Any]:
    name, equals, text = assignment.partition("=")
    if not equals:
        raise Refusal(f"--set takes NAME=VALUE, not {assignment!r}.")
    value = read_yaml(text)
    for key in reversed(name.strip().split(".")):
        value = {key: value}
    return value


class _Progress(logging.Handler):
    """Our WorkChains' reports, with the time since the start. The rest stays in `verdi process report`."""

    def __init__(self) -> None:
        super().__init__()
        self.start = time.time()

    def emit(self, record: logging.LogRecord) -> None:
        origin, _, message = record.getMessage().partition("]: ")
        if any(f"|{name}WorkChain|" in origin for name in ("Topology", "Verify", "VerifyMany", "ScreenAndVerify")):
            minutes, seconds = divmod(round(record.created - self.start), 60)
            click.echo(f"{minutes:4d}:{seconds:02d}  {message}", err=True)


def show_progress() -> None:
    from aiida.orm.utils.log import DBLogHandler

    logger = logging.getLogger("aiida")
    logger.handlers = [handler for handler in logger.handlers if isinstance(handler, DBLogHandler)] + [_Progress()]
