"""An app that Pillion pushes to. Run it with `python3 webhook.py`.

Start the sidecar with PILLION__PUSH__URL=http://127.0.0.1:8080/records. Either may start first.
"""

import json
import os
import signal
import sys
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


def handle(record: dict[str, Any]) -> None:
    """Your work goes here, on several threads at once. Raise to have the record pushed again."""
    order = json.loads(record["value"])
    sys.stdout.write(f"order {order['order']} from {record['key']}\n")
    sys.stdout.flush()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        batch = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            for record in batch["records"]:
                handle(record)
        except Exception:  # noqa: BLE001
            traceback.print_exc()
            # 500 is a nack. If the fault is not the record's, as with a database down, send 503.
            self.send_response_only(500)
        else:
            self.send_response_only(204)
        self.end_headers()


class Server(ThreadingHTTPServer):
    request_queue_size = 128  # At least push.concurrency.
    daemon_threads = False  # Closing waits for the requests in hand.


with Server(("127.0.0.1", int(os.environ.get("PORT", "8080"))), Handler) as server:
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(
            number, lambda *_: threading.Thread(target=server.shutdown).start()
        )
    server.serve_forever()
