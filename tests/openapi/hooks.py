"""Keeps Schemathesis's calls short, and lets them reach the code behind the topic checks."""

import time

import requests
import schemathesis

WAIT_MS_MAX = 300_000


def is_whole(number):
    return type(number) in (int, float) and number % 1 == 0


@schemathesis.hook
def filter_case(context, case):
    """A body of white space counts as empty, which the document has no way to say."""
    return not (isinstance(case.body, bytes) and case.body.isspace())


@schemathesis.hook
def before_call(context, case, kwargs):
    """Shortens a valid wait, which would otherwise last up to five minutes."""
    if case.path == "/v1/receive" and isinstance(case.body, dict):
        wait_ms = case.body.get("wait_ms")
        if wait_ms is None or (is_whole(wait_ms) and 10 < wait_ms <= WAIT_MS_MAX):
            case.body["wait_ms"] = 10


@schemathesis.hook
def after_call(context, case, response):
    """Keeps records flowing for the calls that follow."""
    if case.path in ("/v1/pause", "/v1/leave"):
        base = response.request.url.removesuffix(case.path)
        requests.post(f"{base}/v1/resume", timeout=30).raise_for_status()
        deadline = time.monotonic() + 90
        while (
            requests.get(f"{base}/v1/status", timeout=30).json()["state"] != "running"
        ):
            assert time.monotonic() < deadline, "the sidecar did not rejoin"
            time.sleep(0.05)


@schemathesis.hook
def map_body(context, body):
    """Names the demo's topic in place of about half of the random ones."""
    records = body.get("records") if isinstance(body, dict) else None
    for item in records if isinstance(records, list) else [body]:
        if isinstance(item, dict) and isinstance(item.get("topic"), str):
            item["topic"] = item["topic"] if len(item["topic"]) % 2 else "orders"
    return body
