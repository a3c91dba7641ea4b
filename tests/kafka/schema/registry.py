"""A stand-in Schema Registry on loopback: registry.py PORT STORE [CERTIFICATE KEY].

It speaks the part of the REST API that Confluent's serializers and Pillion use, and keeps its
schemas in the file STORE, so that it can be killed and started again.
"""

import base64
import json
import ssl
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from google.protobuf.descriptor_pb2 import FileDescriptorProto

SCHEMAS = Path(__file__).parent / "schemas"
STORE = Path(sys.argv[2])
LOCK = threading.Lock()

Json = dict[str, Any]


def as_text(entry: Json) -> Json:
    """Serializers register Protobuf as a descriptor, and a registry serves it as .proto text."""
    if entry.get("schemaType") != "PROTOBUF":
        return entry
    name = FileDescriptorProto.FromString(base64.b64decode(entry["schema"])).name
    return entry | {"schema": (SCHEMAS / name).read_text()}


def find(entries: list[Json], **wanted: object) -> Json | None:
    return next((entry for entry in entries if wanted.items() <= entry.items()), None)


def register(entries: list[Json], subject: str, request: Json) -> Json:
    version = 1 + sum(entry["subject"] == subject for entry in entries)
    entry = request | {"id": len(entries) + 1, "subject": subject, "version": version}
    if entry.get("schemaType") == "AVRO":
        del entry["schemaType"]  # A registry leaves the default out.
    STORE.write_text(json.dumps([*entries, entry]))
    return entry


def answer(method: str, path: list[str], request: Json) -> Json | int:
    """An entry, or the error code of a 404."""
    entries = json.loads(STORE.read_text())
    match method, path:
        case "GET", ["schemas", "ids", number]:
            return find(entries, id=int(number)) or 40403
        case "GET", ["subjects", subject, "versions", "latest"]:
            return find(entries[::-1], subject=subject) or 40401
        case "GET", ["subjects", subject, "versions", version]:
            return find(entries, subject=subject, version=int(version)) or 40402
        case "POST", ["subjects", subject]:
            return find(entries, subject=subject, schema=request["schema"]) or 40403
        case "POST", ["subjects", subject, "versions"]:
            known = find(entries, subject=subject, schema=request["schema"])
            return known or register(entries, subject, request)
    return 404


class Handler(BaseHTTPRequestHandler):
    def serve(self) -> None:
        target = urlsplit(self.path)
        path = [unquote(segment) for segment in target.path.split("/")[1:]]
        request = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with LOCK:
            found = answer(self.command, path, json.loads(request or "{}"))
        if isinstance(found, int):
            self.reply(404, {"error_code": found, "message": "Not found"})
        elif found.get("hangs"):
            threading.Event().wait()
        elif found.get("forbidden"):
            self.reply(
                403, {"error_code": 40301, "message": "User is denied operation Read"}
            )
        elif parse_qs(target.query).get("format") == ["serialized"]:
            self.reply(200, found)
        else:
            self.reply(200, as_text(found))

    do_GET = do_POST = serve

    def reply(self, status: int, content: Json) -> None:
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
    if len(sys.argv) > 3:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(sys.argv[3], sys.argv[4])
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    server.serve_forever()
