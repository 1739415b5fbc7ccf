"""The files of infra/, before a real Compose and a real Kubernetes API server."""

import os
import secrets
import subprocess

import pytest
from ruamel.yaml import YAML

from services import INFRA
from support import wait_for

# The path of ray-operator/config/crd/bases/ray.io_rayclusters.yaml in a copy of KubeRay.
KUBERAY = os.environ.get("KUBERAY_CRD")


def manifests():
    return list(YAML().load_all(subprocess.check_output(["kubectl", "kustomize", INFRA])))


def values(chart):
    return YAML().load(INFRA / f"kubernetes/values/{chart}.yaml")


@pytest.fixture(scope="module")
def kubectl(services):
    folder, token = services.folder / "kubernetes", secrets.token_hex()
    folder.mkdir()
    (folder / "tokens").write_text(f"{token},admin,1,system:masters\n")
    subprocess.run(["openssl", "genrsa", "-out", folder / "key"], check=True)
    commands = [
        ["etcd", f"--data-dir={folder}/etcd", "--advertise-client-urls=http://127.0.0.1:2379",
         "--listen-client-urls=http://127.0.0.1:2379", "--logger=zap"],
        ["kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", f"--cert-dir={folder}",
         "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1",
         "--endpoint-reconciler-type=none", f"--token-auth-file={folder}/tokens",
         f"--service-account-key-file={folder}/key", "--service-account-issuer=local",
         f"--service-account-signing-key-file={folder}/key"],
    ]  # fmt: skip
    with (services.folder / "kubernetes.log").open("w") as log:
        servers = [subprocess.Popen(command, stdout=log, stderr=log) for command in commands]

    def run(*arguments, documents=()):
        login = ["--server=https://127.0.0.1:6443", f"--token={token}", f"--cache-dir={folder}"]
        YAML().dump_all(documents, folder / "given.yaml")
        with (folder / "given.yaml").open() as given:
            return subprocess.run(
                ["kubectl", *login, "--insecure-skip-tls-verify", *arguments],
                stdin=given, capture_output=True, text=True,
            )  # fmt: skip

    try:
        wait_for(lambda: run("create", "namespace", "ml2p").returncode == 0, 60)
        run("label", "namespace", "ml2p", "pod-security.kubernetes.io/warn=restricted")
        yield run
    finally:
        for server in servers:
            server.kill()
            server.wait()


def refusals(kubectl, documents):
    strictly = "--dry-run=server", "--validate=strict", "--warnings-as-errors"
    done = kubectl("apply", *strictly, "--filename=-", documents=documents)
    assert done.returncode or done.stdout.count("server dry run") == len(documents)
    return done.stderr


def test_the_api_server_takes_the_manifests(kubectl):
    documents = [document for document in manifests() if document["kind"] != "RayCluster"]
    assert refusals(kubectl, documents) == ""
    documents[-1]["spec"]["misspelt"] = 1
    assert "misspelt" in refusals(kubectl, documents)


@pytest.mark.skipif(not KUBERAY, reason="KUBERAY_CRD names no copy of KubeRay's definition")
def test_the_api_server_takes_the_ray_cluster(kubectl):
    kubectl("create", "--filename", KUBERAY).check_returncode()
    wait_for(lambda: kubectl("get", "rayclusters").returncode == 0, 30)
    (cluster,) = (document for document in manifests() if document["kind"] == "RayCluster")
    assert refusals(kubectl, [cluster]) == ""
    cluster["spec"]["authOptions"]["mode"] = "none"
    assert "authOptions.mode" in refusals(kubectl, [cluster])


def test_kubernetes_runs_the_commands_that_compose_does(services):
    compose = services.compose["services"]
    containers = {
        document["metadata"]["name"]: document["spec"]["template"]["spec"]["containers"][0]
        for document in manifests()
        if document["kind"] in ("Deployment", "Job")
    }
    containers |= {
        f"prefect-{kind}": values(f"prefect-{kind}")[kind] for kind in ("server", "worker")
    }
    for name, container in containers.items():
        assert [*container["command"], *container.get("args", [])] == compose[name]["command"]
    mlflow, command = values("mlflow"), " ".join(compose["mlflow"]["command"])
    assert mlflow["mlflow"]["backendStoreUri"] in command
    for option, value in mlflow["server"]["value_options"].items():
        assert f"--{option.replace('_', '-')} {value}" in command


def test_compose_publishes_on_loopback_and_needs_its_secrets(services):
    ports = [port for s in services.compose["services"].values() for port in s.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    bare = ["docker-compose", "--env-file=/dev/null", "config"]
    done = subprocess.run(
        bare, cwd=services.infra, capture_output=True, text=True, env={"PATH": os.environ["PATH"]}
    )
    assert (done.returncode != 0, "is missing a value" in done.stderr) == (True, True)
