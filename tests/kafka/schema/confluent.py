"""Confluent's side of the comparison: confluent.py FORMAT REGISTRY BROKERS TOPIC [DELIVERIES].

Writes the samples to the topic and prints their number. Given a file of what the sidecar
delivered, it reads the topic instead and checks each delivery against Confluent's deserializer.
"""

import base64
import json
import sys
from datetime import date, time
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from samples import FORMATS

PATIENCE_SECONDS = 90
FORMAT, REGISTRY_URL, BROKERS, TOPIC, *DELIVERIES = sys.argv[1:]
REGISTRY = SchemaRegistryClient({"url": REGISTRY_URL})
KEY = SerializationContext(TOPIC, MessageField.KEY)
VALUE = SerializationContext(TOPIC, MessageField.VALUE)


def same(delivered: Any, expected: Any) -> bool:
    """Reads delivered JSON as docs/schemas.md says to, and compares it with a Python value."""
    match expected:
        case Message():
            options = {
                "preserving_proto_field_name": True,
                "always_print_fields_with_no_presence": True,
            }
            return same(delivered, MessageToDict(expected, **options))
        case {"value": unscaled, "precision": _, "scale": scale}:
            number = int.from_bytes(base64.b64decode(unscaled), signed=True)
            return same(delivered, Decimal(f"{number}E{-scale}"))
        case dict():
            return delivered.keys() == expected.keys() and all(
                same(delivered[key], value) for key, value in expected.items()
            )
        case tuple(("shop.Order", record)):
            return same(delivered, record)
        case tuple((branch, record)):
            return same(delivered, {branch: record})
        case list():
            return all(same(*pair) for pair in zip(delivered, expected, strict=True))
        case bytes():
            return base64.b64decode(delivered, validate=True) == expected
        case Decimal():
            return isinstance(delivered, str) and repr(Decimal(delivered)) == repr(
                expected
            )
        case date() | time():
            return type(expected).fromisoformat(delivered) == expected
        case UUID():
            return bool(delivered == str(expected))
        case float():
            return repr(float(delivered)) == repr(expected)
    return type(delivered) is type(expected) and bool(delivered == expected)


def write() -> int:
    producer = Producer({"bootstrap.servers": BROKERS, "enable.idempotence": True})
    serialize_key = AvroSerializer(REGISTRY, '"string"')
    samples = list(FORMATS[FORMAT](REGISTRY))
    for number, sample in enumerate(samples):
        key = serialize_key(f"order-{number}", KEY)
        producer.produce(
            TOPIC, key=key, value=sample.serialize(sample.value, VALUE), partition=0
        )
    assert producer.flush(PATIENCE_SECONDS) == 0
    return len(samples)


def check(deliveries: list[dict[str, Any]]) -> int:
    consumer = Consumer(
        {"bootstrap.servers": BROKERS, "group.id": f"{TOPIC}-confluent"}
    )
    consumer.assign([TopicPartition(TOPIC, 0, 0)])
    records = consumer.consume(len(deliveries), PATIENCE_SECONDS)
    consumer.close()
    samples = FORMATS[FORMAT](REGISTRY)
    for sample, record, delivery in zip(samples, records, deliveries, strict=True):
        for name, raw, expected in [
            ("key", record.key(), AvroDeserializer(REGISTRY)(record.key(), KEY)),
            ("value", record.value(), sample.deserialize(record.value(), VALUE)),
        ]:
            assert f"{name}_encoding" not in delivery, delivery
            assert delivery.get(f"{name}_schema_id") == (
                raw and int.from_bytes(raw[1:5])
            ), delivery
            assert same(delivery[name], expected), (
                f"{delivery[name]!r} is not {expected!r}"
            )
    return len(records)


if __name__ == "__main__":
    print(
        check(json.loads(Path(DELIVERIES[0]).read_bytes())) if DELIVERIES else write()
    )
