import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.cluster.cluster import Cluster, bare_analysis_program
from tests.installation import Installation


@pytest.fixture(scope="session")
def cluster(reference_data, tmp_path_factory, request):
    """Set up as in the how-to, with the daemon running."""
    if "QTOPO_TEST_CLUSTER" not in os.environ:
        pytest.skip("needs SLURM and ssh: run `make test-cluster`")
    folder = Path(os.environ["QTOPO_TEST_CLUSTER"])
    # AiiDA reads ~/.ssh, so the tests have a home of their own.
    environment = {"HOME": str(folder / "home"), "QTOPO_DATA_DIR": str(reference_data)}
    installation = Installation(tmp_path_factory.mktemp("cluster"), environment)
    pw = shutil.which("pw.x", path=os.pathsep.join([str(Path(sys.prefix, "qe", "bin")), os.environ["PATH"]]))
    if pw is None:
        pytest.skip("needs pw.x: run `make env`")

    installation.run("qtopo", "setup", "--cores", 1)
    installation.run(
        *("verdi", "computer", "setup", "--non-interactive", "--label", "cluster", "--hostname", "127.0.0.1"),
        *("--transport", "core.ssh_async", "--scheduler", "core.slurm", "--work-dir", folder / "remote" / "scratch"),
        *("--mpirun-command", f"{Path(pw).with_name('mpirun')} --allow-run-as-root -np {{tot_num_mpiprocs}}"),
        *("--mpiprocs-per-machine", 1),
    )
    installation.run(
        *("verdi", "computer", "configure", "core.ssh_async", "cluster", "--non-interactive"),
        *("--safe-interval", 0, "--no-use-login-shell"),
    )
    # A real cluster is asked less often, and retried more slowly.
    installation.evaluate(
        "from aiida.manage import get_config\nconfig = get_config()\n"
        "config.set_option('transport.task_retry_initial_interval', 1)\nconfig.store()\n"
        "orm.load_computer('cluster').set_minimum_job_poll_interval(1)\nanswer = None"
    )
    cluster = Cluster(folder, installation)
    request.addfinalizer(cluster.stop_daemon)
    installation.run("verdi", "daemon", "start", "--timeout", 60)
    installation.run(
        *("qtopo", "setup", "--computer", "cluster", "--pw", pw),
        *("--prepend", "export OMP_NUM_THREADS=1 OMPI_MCA_btl=self"),
        *("--analysis", bare_analysis_program(folder / "remote" / "qtopo")),
    )
    return cluster
