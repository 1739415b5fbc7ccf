"""The compose file's services as plain processes, each with its own disk.

`make test-cluster` gives the tests a network of their own, which has only loopback. So the files'
commands run as written, with their ports and host names.
"""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import psutil

INFRA = Path(__file__).parents[2] / "infra"
HOSTS = {"ray-worker": "127.0.0.2"}  # the others are at 127.0.0.1
# What a container or a machine of its own would give a Ray node.
SMALL_NODE = ["--object-store-memory=200000000", "--temp-dir={disk}/ray"]
RAY_OPTIONS = {
    "ray-head": SMALL_NODE,
    "ray-worker": [
        "--node-ip-address=127.0.0.2", "--num-cpus=1", "--dashboard-agent-listen-port=0",
        "--min-worker-port=30000", "--max-worker-port=31000", *SMALL_NODE,
    ],
}  # fmt: skip
AS_NOBODY = ["unshare", "--map-user=1000", "--map-group=1000"]  # PostgreSQL refuses to be root


def image_environment():
    return dict(re.findall(r"(\w+)=(\S*)", (INFRA / "Dockerfile").read_text().split("\nENV")[1]))


class Services:
    def __init__(self, folder):
        self.folder, self.processes = folder, {}
        self.infra = shutil.copytree(INFRA, folder / "infra", ignore=shutil.ignore_patterns(".env"))
        subprocess.run([self.infra / "make-secrets"], check=True)
        self.secrets = dict(line.split("=") for line in (self.infra / ".env").read_text().split())
        compose = ["docker-compose", "config", "--format=json"]
        self.compose = json.loads(subprocess.check_output(compose, cwd=self.infra))
        self.disk = folder / "disk"  # where each service finds its own
        self.disk.mkdir()
        names = ["localhost", *self.compose["services"], os.uname().nodename]
        lines = [f"{HOSTS.get(name, '127.0.0.1')} {name}\n" for name in names]
        (folder / "hosts").write_text(
            "".join([*lines, *(f"::ffff:{line}" for line in lines[::-1])])
        )
        subprocess.run(["mount", "--bind", folder / "hosts", "/etc/hosts"], check=True)

    def _here(self, text):
        for there, here in ("/etc/ml2p", self.infra), ("/home/ml2p", self.disk):
            text = text.replace(there, str(here))
        return text.replace("=/data", f"={self.disk}").replace("{disk}", str(self.disk))

    def environment(self, name):
        given = image_environment() | self.compose["services"][name]["environment"]
        return {key: self._here(value) for key, value in given.items()} | {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": str(self.disk),
            "TMPDIR": str(self.disk),
            "LANG": "C.UTF-8",
            "AWS_EC2_METADATA_DISABLED": "true",
            "GLOO_SOCKET_IFNAME": "lo",
            # Ray looks up an outward route unless this is 0, or the node is given its address.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": str(int(name in HOSTS)),
            "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "15",  # of waiting for a node that is lost
            "OMP_NUM_THREADS": "1",
        }

    def start(self, name, *command, **settings):
        """The service, on an empty disk. With a command, that in its place, as `compose run`."""
        own = self.folder / f"{name}-{len(list(self.folder.glob(f'{name}-*.log')))}"
        own.mkdir()
        (own / "ray_bootstrap_config.yaml").write_text("{}")
        command = command or [
            *["weed"] * (name == "s3"),
            *self.compose["services"][name]["command"],
            *RAY_OPTIONS.get(name, []),
        ]
        enter = 'mount --bind "$1" "$HOME" && cd && shift && exec "$@"'
        with own.with_suffix(".log").open("w") as log:
            process = psutil.Popen(
                ["unshare", "--mount", "sh", "-c", enter, "sh", own, *map(self._here, command)],
                env=self.environment(name) | settings,
                stdout=log,
                stderr=log,
            )
        process.log = own.with_suffix(".log")
        self.processes.setdefault(name, []).append(process)
        return process

    def run(self, name, *command, **settings):
        process = self.start(name, *command, **settings)
        assert process.wait(300) == 0, process.log.read_text()
        return process.log.read_text()

    def start_postgres(self):
        """As its image's entry point does."""
        script = """
            printf %s "$POSTGRES_PASSWORD" > password
            initdb --username "$POSTGRES_USER" --pwfile password --auth scram-sha-256 --no-sync db
            echo "$0" | tr ';' '\\n' | postgres --single -D db postgres
            exec postgres -D db -k "$HOME"
        """
        sql = self.compose["configs"]["databases"]["content"]
        return self.start("postgres", *AS_NOBODY, "sh", "-ec", script, sql)

    def kill(self, name):
        """As when its machine is lost."""
        for process in self.processes.pop(name, []):
            if process.poll() is None:
                for member in [process, *process.children(recursive=True)]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        member.kill()
                process.wait()

    def logs(self):
        return {log.stem: log.read_text(errors="replace") for log in self.folder.glob("*.log")}
