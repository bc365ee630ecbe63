"""What the commands share: the choice of profile, and JSON output."""

import json
from typing import Any

import click

from aiida_qtopo.errors import Refusal

OWN_PROFILE = "qtopo"
_PROFILE_KEY = "qtopo.profile"


def _remember_profile(ctx: click.Context, _: click.Parameter, name: str | None) -> None:
    if name:
        ctx.meta[_PROFILE_KEY] = name


profile_option = click.option(
    "-p",
    "--profile",
    metavar="NAME",
    expose_value=False,
    callback=_remember_profile,
    help=f"AiiDA profile. Default: `{OWN_PROFILE}` if it exists, else AiiDA's default.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else, on standard output.")


def requested_profile() -> str | None:
    """The name given with `--profile`, before or after the command."""
    return click.get_current_context().meta.get(_PROFILE_KEY)


def open_profile() -> None:
    """Load the profile that the command works in. One that is already loaded, as under `verdi run`, stays."""
    from aiida.manage import get_config, get_manager

    name = requested_profile()
    if name is None and get_manager().get_profile() is not None:
        return
    config = get_config(create=True)
    name = name or (OWN_PROFILE if OWN_PROFILE in config.profile_names else config.default_profile_name)
    if name is None:
        raise Refusal("There is no AiiDA profile yet. Run `qtopo setup` first.")
    if name not in config.profile_names:
        raise Refusal(f"There is no AiiDA profile `{name}`. Make it with `qtopo setup --profile {name}`.")
    get_manager().load_profile(name, allow_switch=True)


def echo_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2, allow_nan=False))
