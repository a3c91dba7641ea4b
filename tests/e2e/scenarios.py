"""Usage: scenarios.py CONTEXT SIDECAR_IMAGE HARNESS_IMAGE

Changes a running release under load, and checks the ledger's account of each change.
"""

import secrets
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from release import DEPLOY, Cluster, Failure, wait_until

PARTITIONS = 12
HANDOVER_SECONDS_MAX = 5
# A few seconds of load: time for a rebalance that was about to begin to show itself.
QUIET_RECORDS = 2000


@dataclass
class Outcome:
    """What one change cost. A lost record never gets here: `settle` waits for every one."""

    duplicates: int
    revokes: int
    rebalances: int
    handovers: list[Any]
    pods_replaced: int


class Run:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.values: dict[str, Any] = {"kind": "StatefulSet", "replicas": 3}
        self.verdicts: Counter[bool] = Counter()

    def install(self, **values: Any) -> None:
        self.values |= values
        self.cluster.install(**self.values)

    def roll_out(self) -> None:
        self.install(podAnnotations={"rollout": secrets.token_hex(4)})

    def is_balanced(self) -> bool:
        names = [pod["metadata"]["name"] for pod in self.cluster.pods()]
        share = PARTITIONS // self.values["replicas"]
        return Counter(self.cluster.account()["owners"]) == dict.fromkeys(names, share)

    def settle(self) -> None:
        wait_until("each pod works on its share of the partitions", self.is_balanced)
        mark = self.cluster.account()["produced"] + QUIET_RECORDS
        wait_until(
            f"no record is lost: all of the first {mark} are handled",
            lambda: self.cluster.account()["first_unhandled"] >= mark,
        )

    def totals(self) -> Any:
        return self.cluster.account() | {
            "rebalances": self.cluster.broker_log().count("Stabilized group billing"),
            "uids": {pod["metadata"]["uid"] for pod in self.cluster.pods()},
        }

    def observe(self, title: str, change: Callable[[], object]) -> Outcome:
        print(f"\n{title}")
        before = self.totals()
        change()
        self.settle()
        after = self.totals()
        counts = [
            "first_unhandled",
            "duplicates",
            "out_of_order",
            "revokes",
            "rebalances",
        ]
        records, duplicates, out_of_order, revokes, rebalances = (
            after[count] - before[count] for count in counts
        )
        handovers = after["handovers"][len(before["handovers"]) :]
        replaced = len(before["uids"] - after["uids"])
        print(
            f"  {records} records, 0 lost, {duplicates} duplicates, {revokes} revokes, "
            f"{rebalances} rebalances at the broker, {len(handovers)} partition moves"
        )
        self.expect("each key's records are handled in order", out_of_order == 0)
        return Outcome(duplicates, revokes, rebalances, handovers, replaced)

    def expect(self, claim: str, holds: bool) -> None:
        print(f"  {'ok  ' if holds else 'FAIL'} {claim}")
        self.verdicts[holds] += 1


def installation(run: Run) -> None:
    print("Install 3 replicas under the restricted Pod Security Standard")
    for example in ["statefulset.yaml", "deployment.yaml"]:
        run.cluster.kubectl(
            "apply",
            "--dry-run=server",
            "--warnings-as-errors",
            f"-f={DEPLOY / example}",
        )
    run.install()
    run.settle()
    status = run.cluster.kubectl(
        "exec", "billing-0", "-c=pillion", "--", "pillion", "status"
    )
    print(status, end="")
    run.expect("`pillion status` works through kubectl exec", "orders" in status)
    run.expect("the broker's log shows rebalances", run.totals()["rebalances"] > 0)


def rollout(run: Run, title: str) -> None:
    outcome = run.observe(title, run.roll_out)
    run.expect(
        "every pod was replaced", outcome.pods_replaced == run.values["replicas"]
    )
    run.expect("0 duplicates", outcome.duplicates == 0)
    if run.values["kind"] == "StatefulSet":
        run.expect("0 revokes", outcome.revokes == 0)
        run.expect(
            "no rebalance, no partition moved",
            not (outcome.rebalances or outcome.handovers),
        )


def scale_down(run: Run) -> None:
    outcome = run.observe("Scale down from 3 to 2", lambda: run.install(replicas=2))
    gaps = [
        move["seconds"] for move in outcome.handovers if move["from"] == "billing-2"
    ]
    slowest = max(gaps, default=float("inf"))
    run.expect(
        f"its {len(gaps)} partitions flow again within {HANDOVER_SECONDS_MAX} s: {slowest:.1f} s",
        len(gaps) == PARTITIONS // 3 and slowest <= HANDOVER_SECONDS_MAX,
    )
    run.expect("0 duplicates", outcome.duplicates == 0)


def scale_up(run: Run) -> None:
    outcome = run.observe("Scale up from 2 to 3", lambda: run.install(replicas=3))
    run.expect(
        "only the new pod's share is revoked", outcome.revokes == PARTITIONS // 3
    )
    run.expect("0 duplicates", outcome.duplicates == 0)


def force_delete(run: Run) -> None:
    command = ["delete", "pod/billing-1", "--force", "--grace-period=0"]
    outcome = run.observe("Force-delete a pod", lambda: run.cluster.kubectl(*command))
    run.expect(
        "the pod was replaced, and 0 records were lost", outcome.pods_replaced == 1
    )


def stay_or_leave(run: Run) -> None:
    def check(case: str, pod: str, command: str, *words: str) -> None:
        log = run.cluster.last_words(pod, lambda: run.cluster.kubectl(*command.split()))
        lines = [line for line in log.splitlines() if " the group" in line]
        said = any(all(word in line for word in words) for line in lines)
        run.expect(f"{case}: {', '.join(words)}{'' if said else log}", said)

    def changes() -> None:
        leaving = "leaving the group"
        run.cluster.kubectl("delete", "rolebinding/billing-pillion")
        check(
            "no access",
            "billing-0",
            "delete pod/billing-0",
            "staying in the group",
            "403",
        )
        run.install()
        run.settle()

        shift = 'patch statefulset/billing -p={"spec":{"ordinals":{"start":1}}}'
        check("ordinals start above it", "billing-0", shift, leaving)
        run.settle()

        check(
            "scaled to 0",
            "billing-1",
            "scale statefulset/billing --replicas=0",
            leaving,
        )
        wait_until("every pod is gone", lambda: not run.cluster.pods())
        run.cluster.kubectl("scale", "statefulset/billing", "--replicas=3")
        run.settle()

        check("StatefulSet deleted", "billing-1", "delete statefulset/billing", leaving)
        wait_until("every pod is gone", lambda: not run.cluster.pods())
        run.install()

    outcome = run.observe("Stay or leave, by what the Kubernetes API says", changes)
    run.expect("0 duplicates", outcome.duplicates == 0)


def play(run: Run) -> None:
    run.cluster.start_harness()
    installation(run)
    rollout(run, "Roll out a StatefulSet")
    scale_down(run)
    scale_up(run)
    force_delete(run)
    stay_or_leave(run)

    run.install(native=False)
    run.settle()
    rollout(run, "Roll out a StatefulSet whose sidecar is an ordinary container")

    run.install(kind="Deployment", native=True)
    run.settle()
    rollout(run, "Roll out a Deployment")


def main(context: str, sidecar_image: str, harness_image: str) -> int:
    cluster = Cluster(
        context, f"pillion-e2e-{secrets.token_hex(3)}", sidecar_image, harness_image
    )
    run = Run(cluster)
    cluster.kubectl("create", "namespace", cluster.namespace)
    try:
        play(run)
    except Failure as failure:
        run.expect(str(failure), False)
    finally:
        try:
            if run.verdicts[False]:
                print(cluster.diagnosis())
        finally:
            cluster.kubectl("delete", "namespace", cluster.namespace, "--wait=false")
    print(f"\n{run.verdicts[True]} passed, {run.verdicts[False]} failed")
    return 1 if run.verdicts[False] else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
