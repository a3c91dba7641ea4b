"""One namespace of the Kubernetes under test, with the harness and the chart's release in it."""

import json
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from string import Template
from typing import Any

HERE = Path(__file__).parent
DEPLOY = HERE.parent.parent / "deploy"
PATIENCE_SECONDS = 240
TIMEOUT = f"--timeout={PATIENCE_SECONDS}s"


class Failure(Exception):
    pass


def run(*command: str, stdin: str = "") -> str:
    result = subprocess.run(
        command, input=stdin, capture_output=True, text=True, check=False
    )
    if result.returncode:
        raise Failure(f"{' '.join(command)}\n{result.stdout}{result.stderr}")
    return result.stdout


def wait_until(what: str, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise Failure(f"waited {PATIENCE_SECONDS} s for: {what}")
        time.sleep(1)


@dataclass
class Cluster:
    context: str
    namespace: str
    sidecar_image: str
    harness_image: str

    def kubectl_command(self, *args: str) -> list[str]:
        return ["kubectl", "--context", self.context, "-n", self.namespace, *args]

    def kubectl(self, *args: str, stdin: str = "") -> str:
        return run(*self.kubectl_command(*args), stdin=stdin)

    def helm(self, *args: str, stdin: str = "") -> str:
        return run(
            "helm",
            "--kube-context",
            self.context,
            "-n",
            self.namespace,
            *args,
            stdin=stdin,
        )

    def start_harness(self) -> None:
        self.kubectl(
            "label",
            "namespace",
            self.namespace,
            "pod-security.kubernetes.io/enforce=restricted",
        )
        self.kubectl("wait", "--for=create", "serviceaccount/default", TIMEOUT)
        pod = Template((HERE / "harness/pod.yaml").read_text())
        self.kubectl("apply", "-f-", stdin=pod.substitute(image=self.harness_image))
        self.kubectl("wait", "--for=condition=Ready", "pod/harness", TIMEOUT)
        wait_until("the topic exists", lambda: "orders-11" in self.broker_log())

    def install(self, **values: Any) -> None:
        """Installs or upgrades the release, with the chart's defaults for all but `values`."""
        address = self.kubectl("get", "pod/harness", "-o=jsonpath={.status.podIP}")
        env = [
            {"name": "LEDGER", "value": f"http://{address}:8080"},
            {
                "name": "POD_UID",
                "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}},
            },
        ]
        kafka = {
            "brokers": [f"{address}:9092"],
            "group": "billing",
            "topics": ["orders"],
        }
        required = {
            "image": self.sidecar_image,
            "app": {"image": self.harness_image, "env": env},
            "config": {"kafka": kafka},
            "podSpec": {"dnsPolicy": "Default"},
        }
        chart = str(DEPLOY / "chart")
        self.helm(
            "upgrade",
            "--install",
            "billing",
            chart,
            "-f-",
            stdin=json.dumps(required | values),
        )
        self.kubectl("rollout", "status", f"{values['kind']}/billing", TIMEOUT)

    def pods(self) -> list[Any]:
        listing = self.kubectl(
            "get", "pods", "-l=app.kubernetes.io/name=billing", "-o=json"
        )
        return list(json.loads(listing)["items"])

    def account(self) -> Any:
        path = f"/api/v1/namespaces/{self.namespace}/pods/harness:8080/proxy/"
        return json.loads(self.kubectl("get", "--raw", path))

    def broker_log(self) -> str:
        return self.kubectl("logs", "harness", "-c=kafka")

    def last_words(self, pod: str, change: Callable[[], object]) -> str:
        """The log of the sidecar in `pod`, which `change` stops."""
        command = self.kubectl_command("logs", "--follow", pod, "-c=pillion")
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as follower:
            try:
                # The log goes with the pod, so be attached first.
                assert follower.stdout
                follower.stdout.readline()
                change()
                return follower.communicate(timeout=PATIENCE_SECONDS)[0]
            finally:
                follower.kill()

    def diagnosis(self) -> str:
        logs = [
            "logs",
            "-l=app.kubernetes.io/name=billing",
            "--all-containers",
            "--prefix",
        ]
        commands = [
            ["get", "pods"],
            ["events", "--types=Warning"],
            [*logs, "--tail=40"],
        ]
        return "\n".join(self.kubectl(*command) for command in commands)
