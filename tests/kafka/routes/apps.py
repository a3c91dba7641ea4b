"""Apps that know nothing of Pillion, and an OTLP collector. Each notes what it sees in /seen.

Usage: apps.py PORT [SIDECAR_URL OUTPUT_TOPIC]
"""

import json
import sys
import urllib.request

from cloudevents.core.bindings.http import HTTPMessage, from_http_event
from dapr.clients.grpc._response import TopicEventResponse
from dapr.ext.flask import DaprApp
from flask import Flask, request
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
)

app = Flask(__name__)
dapr = DaprApp(app)
seen = []


def cloud_event():
    return from_http_event(HTTPMessage(dict(request.headers), request.get_data()))


def printable(data):
    return list(data) if isinstance(data, bytes) else data


@app.post("/webhook")
def webhook():
    seen.append(request.get_json()["order"])
    return "thanks"


@app.post("/bytes")
def any_bytes():
    seen.append(list(request.get_data()))
    return "", 204


@app.post("/events")
def events():
    event = cloud_event()
    seen.append(
        {
            "type": event.get_type(),
            "id": event.get_id(),
            "key": event.get_extension("partitionkey"),
            "data": printable(event.get_data()),
        }
    )
    return "", 204


@dapr.subscribe(pubsub="kafka", topic="orders", route="/subscriber")
def subscriber():
    data = cloud_event().get_data()
    wish = data.get("wish") if isinstance(data, dict) else None
    if wish == "retry" and data in seen:
        wish = None
    seen.append(printable(data))
    return {"status": TopicEventResponse(wish or "success").status.name.upper()}


@app.post("/transform")
def transform():
    trace = {it: request.headers[it] for it in ("traceparent", "tracestate", "baggage")}
    body = {"records": [{"topic": sys.argv[3], "value": "out"}]}
    call = urllib.request.Request(sys.argv[2], json.dumps(body).encode(), trace)
    with urllib.request.urlopen(call) as reply:
        return reply.read()


@app.post("/v1/traces")
def collect():
    export = ExportTraceServiceRequest.FromString(request.get_data())
    for resource in export.resource_spans:
        service = {it.key: it.value.string_value for it in resource.resource.attributes}
        for span in (span for scope in resource.scope_spans for span in scope.spans):
            seen.append(
                {
                    "service": service["service.name"],
                    "name": span.name,
                    "trace": span.trace_id.hex(),
                    "id": span.span_id.hex(),
                    "parent": span.parent_span_id.hex(),
                    "links": [link.span_id.hex() for link in span.links],
                }
            )
    return b"", 200, {"content-type": "application/x-protobuf"}


@app.get("/seen")
def show():
    return seen


app.run("127.0.0.1", int(sys.argv[1]))
