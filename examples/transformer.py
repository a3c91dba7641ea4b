"""A Pillion transformer, from topic to topic. Run it with `python3 transformer.py`."""

import json
import os
import signal
import sys
import time
import urllib.request
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError

PILLION = os.environ.get("PILLION_URL", "http://127.0.0.1:8480")
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def handle(record: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the record's outputs. Raise to have it delivered again later."""
    order = json.loads(record["value"])
    print(f"order {order['order']} from {record['key']}", flush=True)
    invoice = json.dumps({"invoice": order["order"]})
    return [{"topic": "invoices", "key": record["key"], "value": invoice}]


def call(name: str, **body: object) -> Any:
    with direct.open(
        f"{PILLION}/v1/{name}", json.dumps(body).encode(), timeout=30
    ) as reply:
        return json.load(reply)


def work_on_a_batch() -> None:
    done, outputs = [], []
    # Take no more than fits in the lease (30 s). The short wait lets a stop be noticed.
    for record in call("receive", max_records=100, wait_ms=2000)["records"]:
        try:
            outputs += handle(record)
        except Exception as error:  # noqa: BLE001
            print(f"offset {record['offset']} failed: {error!r}", file=sys.stderr)
            call("nack", receipts=[record["receipt"]], reason=repr(error))
        else:
            done.append(record["receipt"])
    if done:
        try:
            call("ack", receipts=done, produce=outputs)
        except HTTPError as error:
            # Nothing to undo: if the outputs were not written, the records come again.
            print(f"the ack failed: {error.read().decode()}", file=sys.stderr)


stop_signals: list[int] = []
for number in (signal.SIGTERM, signal.SIGINT):
    signal.signal(number, lambda number, _: stop_signals.append(number))

while not stop_signals:
    try:
        work_on_a_batch()
    except (OSError, HTTPException) as error:
        # The sidecar is not up yet, or is restarting. What was not acked comes again.
        print(f"waiting for the sidecar: {error}", file=sys.stderr)
        time.sleep(1)
