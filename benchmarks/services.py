"""A private PostgreSQL and RabbitMQ on loopback, from Debian's packages `postgresql` and `rabbitmq-server`."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from tests.cluster.services import LOOPBACK, free_ports, install_missing, running

RABBITMQ = Path("/usr/lib/rabbitmq/bin/rabbitmq-server")  # the one on PATH switches to the system's data and user
START_SECONDS = 600


@contextmanager
def services() -> Iterator[dict[str, Any]]:
    """The storage and broker arguments of `create_profile`. The servers and their data end with the block."""
    if os.geteuid() == 0:
        install_missing({"pg_ctlcluster": "postgresql", str(RABBITMQ): "rabbitmq-server"})
    postgres = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
    if postgres is None or not RABBITMQ.exists():
        sys.exit("Needs Debian's packages: apt-get install postgresql rabbitmq-server")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    database_port, broker_port, mapper_port, node_port = free_ports(4)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="qtopo-services-")))
        log = stack.enter_context((folder / "servers.log").open("a"))
        as_user: dict[str, Any] = {"cwd": folder, "stdout": log, "stderr": log}
        if os.geteuid() == 0:  # PostgreSQL refuses root
            shutil.chown(folder, "postgres")
            as_user["user"] = "postgres"

        def start(port: int, *command: Any, **environment: Any) -> None:
            variables = os.environ | {"HOME": str(folder)} | {name: str(text) for name, text in environment.items()}
            arguments = list(map(str, command))
            server = stack.enter_context(running(arguments, env=variables, start_new_session=True, **as_user))
            deadline = time.monotonic() + START_SECONDS
            while not _listens(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"{command[0]} did not start:\n{(folder / 'servers.log').read_text()}")
                time.sleep(0.5)

        data = folder / "postgres"
        subprocess.run([postgres / "initdb", "-A", "trust", "-U", "aiida", "-E", "UTF8", data], check=True, **as_user)
        start(database_port, postgres / "postgres", "-D", data, "-h", LOOPBACK, "-p", database_port, "-k", folder)
        start(mapper_port, "epmd", "-address", LOOPBACK, "-port", mapper_port)
        # AiiDA holds a message for as long as its process runs, which RabbitMQ allows for 30 minutes by default.
        (folder / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = {LOOPBACK}:{broker_port}\ndistribution.listener.interface = {LOOPBACK}\n"
            "consumer_timeout = 36000000000\n"
        )
        start(
            broker_port,
            RABBITMQ,
            ERL_EPMD_PORT=mapper_port,
            RABBITMQ_NODENAME="qtopo@localhost",
            RABBITMQ_DIST_PORT=node_port,
            RABBITMQ_CONF_ENV_FILE=folder / "none",
            RABBITMQ_CONFIG_FILE=folder / "rabbitmq.conf",
            RABBITMQ_ENABLED_PLUGINS_FILE=folder / "plugins",
            RABBITMQ_MNESIA_BASE=folder / "rabbitmq",
            RABBITMQ_LOG_BASE=folder / "rabbitmq",
            RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS="-start_epmd false +sbwt none +sbwtdcpu none +sbwtdio none",
        )
        database = {"engine": "postgresql_psycopg", "hostname": LOOPBACK, "port": database_port, "name": "postgres"}
        database |= {"username": "aiida", "password": ""}
        broker = {"protocol": "amqp", "host": LOOPBACK, "port": broker_port, "virtual_host": ""}
        broker |= {"username": "guest", "password": "guest"}
        yield {
            "storage_backend": "core.psql_dos",
            "storage_config": {f"database_{name}": value for name, value in database.items()}
            | {"repository_uri": (folder / "repository").as_uri()},
            "broker_backend": "core.rabbitmq",
            "broker_config": {f"broker_{name}": value for name, value in broker.items()},
        }


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0
