"""`qtopo setup`."""

import click

from aiida_qtopo.cli.options import OWN_PROFILE, profile_option, requested_profile
from aiida_qtopo.errors import Refusal


@click.command()
@profile_option
@click.option(
    "--computer", metavar="LABEL", help="A computer from `verdi computer setup` to add codes to.  [default: this one]"
)
@click.option("--pw", metavar="PATH", help="Quantum ESPRESSO's pw.x. On this computer it is looked for.")
@click.option("--analysis", metavar="PATH", help="The qtopo-analysis program. On this computer it is looked for.")
@click.option(
    "--prepend", metavar="SHELL", default="", help="Lines to run before the DFT program, such as `module load`."
)
@click.option("--analysis-prepend", metavar="SHELL", default="", help="Lines to run before the analysis program.")
@click.option(
    "--cores", type=click.IntRange(1), help="MPI ranks of a pw.x job on this computer.  [default: all, up to 8]"
)
def setup(
    computer: str | None, pw: str | None, analysis: str | None, prepend: str, analysis_prepend: str, cores: int | None
) -> None:
    """Make or complete a profile: storage, this computer, codes and pseudopotentials.

    It is safe to repeat. Without --profile it works on the profile `qtopo`, which becomes AiiDA's default only if
    there is none.

    \b
    Examples:
      qtopo setup
      qtopo setup --computer cluster --pw /opt/qe/bin/pw.x --analysis /home/me/qtopo/bin/qtopo-analysis
    """
    from aiida_qtopo.engines.choice import ANALYSIS_CALCULATION, stored_codes
    from aiida_qtopo.engines.espresso import EspressoEngine
    from aiida_qtopo.provision import codes
    from aiida_qtopo.provision.profile import configured_computer, ensure_localhost, ensure_profile
    from aiida_qtopo.provision.pseudos import ensure_pseudos

    name = requested_profile() or OWN_PROFILE
    click.echo(f"Profile           {name}{' (new)' if ensure_profile(name) else ''}")
    localhost = ensure_localhost()
    target = configured_computer(computer) if computer else localhost

    if target.pk == localhost.pk:
        analysis = analysis or codes.local_program(
            target, "qtopo-analysis", ANALYSIS_CALCULATION, bool(analysis_prepend)
        )
        if pw := pw or codes.local_program(target, "pw.x", EspressoEngine.calculation, bool(prepend or cores)):
            codes.ensure_local_pw(target, pw, prepend, cores)
    elif cores:
        raise Refusal("--cores is for this computer. On another, set `resources` for each run.")
    elif pw:
        codes.ensure_code(target, "pw", EspressoEngine.calculation, pw, prepend, None)
    if analysis:
        lines = f"{codes.exports(codes.ONE_THREAD)}\n{analysis_prepend}"
        codes.ensure_code(target, "qtopo-analysis", ANALYSIS_CALCULATION, analysis, lines, False)

    pw_codes = stored_codes([EspressoEngine.calculation], target)
    for code in (*pw_codes, *stored_codes([ANALYSIS_CALCULATION], target)):
        click.echo(f"Code              {code.full_label}  {code.filepath_executable}")  # type: ignore[attr-defined]
    if pw_codes:
        click.echo(f"Pseudopotentials  {ensure_pseudos()}")
    else:
        click.echo(f"No pw.x on {target.label}. To verify with it, install conda-forge's `qe`, or give --pw PATH.")
