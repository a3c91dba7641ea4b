"""The example app: handles a batch by entering it in the ledger, then acks it."""

import json
import os
import re
import signal
import threading
import time
from typing import Any
from urllib.error import HTTPError
from urllib.request import urlopen

SIDECAR = "http://127.0.0.1:8480"
# Long enough that a stop nearly always finds a batch open.
WORK_SECONDS = 0.1


def post(url: str, body: dict[str, Any]) -> Any:
    with urlopen(url, json.dumps(body).encode(), timeout=30) as reply:
        return json.load(reply)


def revokes() -> float:
    """The sidecar's own count of the partitions that were revoked from it, or lost."""
    with urlopen("http://127.0.0.1:9480/metrics", timeout=30) as reply:
        metrics = reply.read().decode()
    counts = re.findall(
        r"^pillion_partitions_(?:revoked|lost)_total\S* (\S+)$", metrics, re.MULTILINE
    )
    assert counts, metrics
    return sum(map(float, counts))


def handle_batch() -> None:
    batch = post(f"{SIDECAR}/v1/receive", {"max_records": 500, "wait_ms": 500})
    time.sleep(WORK_SECONDS)
    entry = {
        "pod": os.environ["HOSTNAME"],
        "uid": os.environ["POD_UID"],
        "revokes": revokes(),
        "records": [
            (record["partition"], int(record["value"])) for record in batch["records"]
        ],
    }
    post(os.environ["LEDGER"], entry)
    if batch["receipt"]:
        post(f"{SIDECAR}/v1/ack", {"receipts": [batch["receipt"]]})


stopping = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: stopping.set())
while not stopping.is_set():
    try:
        handle_batch()
    except HTTPError as error:
        if error.code != 503:
            raise
        stopping.wait(0.2)
    except OSError as error:
        # A sidecar that is an ordinary container may start after the app, and stop before it.
        print(f"waiting for the sidecar: {error}", flush=True)
        stopping.wait(0.2)
