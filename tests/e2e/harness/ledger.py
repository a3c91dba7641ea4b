"""Produces numbered records for as long as it runs, and keeps account of who handled which.

Workers POST what they have handled. A GET returns the account. It outlives every worker, and
times everything by one clock.
"""

import json
import os
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

KEYS = 600
RECORDS_PER_TICK = 10
TICK_SECONDS = 0.02


class Ledger:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.produced = 0
        self.handled: set[int] = set()
        self.first_unhandled = 0
        self.duplicates = 0
        self.out_of_order = 0
        self.last_seen: dict[int, tuple[str, float]] = {}
        self.handovers: list[dict[str, Any]] = []
        self.revokes: dict[str, float] = {}

    def enter(self, entry: dict[str, Any]) -> None:
        pod, now = entry["pod"], time.monotonic()
        self.revokes[entry["uid"]] = entry["revokes"]
        for partition, number in entry["records"]:
            self.duplicates += number in self.handled
            self.out_of_order += number >= KEYS and number - KEYS not in self.handled
            self.handled.add(number)
            owner, then = self.last_seen.get(partition, (pod, now))
            if owner != pod:
                self.handovers.append({"from": owner, "seconds": now - then})
            self.last_seen[partition] = (pod, now)
        while self.first_unhandled in self.handled:
            self.first_unhandled += 1

    def account(self) -> dict[str, Any]:
        return {
            "produced": self.produced,
            "first_unhandled": self.first_unhandled,
            "duplicates": self.duplicates,
            "out_of_order": self.out_of_order,
            "revokes": int(sum(self.revokes.values())),
            "owners": [pod for pod, _ in self.last_seen.values()],
            "handovers": self.handovers,
        }


ledger = Ledger()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        entry = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with ledger.lock:
            ledger.enter(entry)
        self.reply("{}")

    def do_GET(self) -> None:
        with ledger.lock:
            account = json.dumps(ledger.account())
        self.reply(account)

    def reply(self, body: str) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        pass


def produce() -> None:
    """Feeds Kafka's own producer, so that the load owes nothing to the code under test."""
    command = ["java", "-cp", "jars/*", "org.apache.kafka.tools.ConsoleProducer"]
    command += [
        "--bootstrap-server",
        f"{os.environ['POD_IP']}:9092",
        "--topic",
        "orders",
    ]
    command += ["--timeout", "5", "--request-timeout-ms", "30000"]
    command += [
        "--message-send-max-retries",
        "1000",
        "--reader-property",
        "parse.key=true",
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, text=True) as producer:
        assert producer.stdin
        while True:
            numbers = range(ledger.produced, ledger.produced + RECORDS_PER_TICK)
            producer.stdin.writelines(f"key-{n % KEYS}\t{n}\n" for n in numbers)
            producer.stdin.flush()
            ledger.produced = numbers.stop
            time.sleep(TICK_SECONDS)


threading.Thread(
    target=ThreadingHTTPServer(("", 8080), Handler).serve_forever, daemon=True
).start()
produce()
