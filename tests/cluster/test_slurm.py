"""The daemon, a real SLURM and a real ssh connection."""

import json
import shlex
from pathlib import Path

import pytest

from tests.installation import CRYSTALS
from tests.vasp import double

pytestmark = pytest.mark.cluster

OUTCOME = """
node = orm.load_node({pk})
assert node.is_finished_ok, node.process_state
verdict = node.outputs.verdicts.material_1.to_dict()
jobs = [job for job in node.called_descendants if isinstance(job, orm.CalcJobNode)]
answer = verdict, [
    {{"id": job.get_job_id(), "code": job.inputs.code.full_label, "folder": job.get_remote_workdir()}}
    for job in sorted(jobs, key=lambda job: job.pk)
]
"""


def finish(cluster, pk):
    cluster.wait_for_processes(pk)
    return cluster.installation.evaluate(OUTCOME.format(pk=pk))


def test_the_daemon_verifies_silicon_with_quantum_espresso(cluster):
    pk = cluster.submit(
        *(CRYSTALS / "Si.cif", "--code", "pw@cluster", "--no-relax", "--protocol", "fast"),
        *("--set", "options.ground_state.queue_name=long", "--set", "options.all.account=project7"),
    )
    verdict, jobs = finish(cluster, pk)
    assert verdict["verdict"] == "trivial", verdict["reason"]
    assert [job["code"] for job in jobs[:4]] == ["pw@cluster"] * 3 + ["qtopo-analysis@cluster"]

    known = {job["JobId"]: job for job in cluster.jobs()}
    last = known[jobs[-1]["id"]]  # SLURM forgets a job five minutes after its end
    assert (last["JobState"], last["Account"], last["Partition"]) == ("COMPLETED", "project7", "debug")
    assert "#SBATCH --partition=long" in Path(jobs[0]["folder"], "_aiidasubmit.sh").read_text()
    assert not list((cluster.folder / "remote" / "scratch").rglob("wfc*"))


def test_the_daemon_verifies_bismuth_with_the_vasp_test_double(cluster, reference_data, tmp_path):
    """aiida-vasp opens connections of its own, and the density is copied on the cluster."""
    folder, scenario = reference_data / "vasp" / "Bi", tmp_path / "scenario.json"
    scenario.write_text(json.dumps({"reference": str(folder)}))
    cluster.installation.run(
        *("qtopo", "setup", "--computer", "cluster", "--vasp-ncl", double.write_program(tmp_path / "vasp_ncl", "ncl")),
        *("--potcars", double.write_potcars(tmp_path / "potpaw_double")),
        *("--prepend", f"export VASP_DOUBLE_SCENARIO={shlex.quote(str(scenario))}"),
    )
    pk = cluster.submit(
        *(folder / "POSCAR", "--code", "vasp_ncl@cluster", "--no-relax"),
        *("--set", "potential_mapping.Bi=Bi", "--set", "analysis.max_rounds=1"),
    )
    verdict, jobs = finish(cluster, pk)
    assert (verdict["verdict"], verdict["indicators"]["z4"]) == ("crystalline_ti", 2), verdict["reason"]
    assert [job["code"] for job in jobs] == ["vasp_ncl@cluster"] * 3 + ["qtopo-analysis@cluster"]
    assert not Path(jobs[2]["folder"]).exists()


def test_setup_refuses_an_analysis_program_that_does_not_start(cluster, tmp_path):
    """This is also the proof that the environment which the other tests analyse in has no AiiDA."""
    program = tmp_path / "qtopo-analysis"
    program.write_text(f"#!{cluster.folder}/remote/qtopo/bin/python\nimport aiida\n")
    program.chmod(0o755)
    refused = cluster.installation.run("qtopo", "setup", "--computer", "cluster", "--analysis", program, status=1)
    assert "does not start on cluster: ModuleNotFoundError: No module named 'aiida'" in refused.stderr
