"""Receives and acks the demo's orders through a client generated from the OpenAPI document."""

import json
import sys

from pillion_client import Client
from pillion_client.api.operations import status
from pillion_client.api.records import ack, receive
from pillion_client.models import AckRequest, Batch, ErrorReply, ReceiveRequest

with Client(base_url=sys.argv[1], raise_on_unexpected_status=True) as client:
    batch = receive.sync(
        client=client, body=ReceiveRequest(min_records=20, wait_ms=90_000)
    )
    assert isinstance(batch, Batch), batch
    assert len(batch.records) >= 20
    assert all(
        json.loads(record.value)["customer"] == record.key for record in batch.records
    )

    answer = ack.sync(
        client=client, body=AckRequest(receipts=[batch.receipt], wait_for_commit=True)
    )
    assert answer.refused == [], answer
    committed = sum(
        partition.committed or 0 for partition in status.sync(client=client).partitions
    )
    assert committed == len(batch.records), committed

    error = ack.sync(client=client, body=AckRequest(receipts=["not a receipt"]))
    assert isinstance(error, ErrorReply) and error.error.code == "bad_request", error

print(f"The generated client received and acked {committed} records.")
