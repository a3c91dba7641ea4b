"""Orders in each format, each with Confluent's serializer and deserializer for its schema."""

import json
import math
import tempfile
from collections.abc import Iterator
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple
from uuid import UUID

import google.type.money_pb2
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import (
    ProtobufDeserializer,
    ProtobufSerializer,
)
from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    json_format,
    message_factory,
)
from grpc_tools import protoc

SCHEMAS = Path(__file__).parent / "schemas"
TEXT = 'Zoë said "hi"\n\\ \x00 \U0001f6f5'
ADDRESS = {"city": "Köln", "country": {"code": "DE"}}


class Sample(NamedTuple):
    value: Any
    serialize: Any
    deserialize: Any


def layered(
    registry: SchemaRegistryClient, kind: str, *files: tuple[str, str]
) -> Schema:
    """The last file's schema. Each refers to the one before it, by the name paired with that."""
    references: list[SchemaReference] = []
    for name, file in files[:-1]:
        subject = f"shared/{file} #1"  # It needs escaping in a URL.
        schema = Schema((SCHEMAS / file).read_text(), kind, references)
        registry.register_schema(subject, schema)
        references = [SchemaReference(name, subject, 1)]
    return Schema((SCHEMAS / files[-1][1]).read_text(), kind, references)


def avro_samples(registry: SchemaRegistryClient) -> Iterator[Sample]:
    shared = [("geo.Country", "country.avsc"), ("geo.Address", "address.avsc")]
    first, second = (
        AvroSerializer(registry, layered(registry, "AVRO", *shared, ("", file)))
        for file in ("order_v1.avsc", "order_v2.avsc")
    )
    deserialize = AvroDeserializer(registry, return_record_name=True)
    order = {
        "id": 2**63 - 1,
        "address": ADDRESS,
        "note": TEXT,
        "state": "PAID",
        "total": Decimal("-1234567890123456789012345678901234.5600"),
        "tax": Decimal("0.05"),
        "token": UUID("00010203-0405-0607-0809-0a0b0c0d0e0f"),
        "due": date(9999, 12, 31),
        "opens": time(23, 59, 59, 999000),
        "closes": time(0, 0, 0, 1),
        "placed": datetime(1969, 12, 31, 23, 59, 59, 999000, UTC),
        "paid": datetime(2027, 1, 2, 10, 0, 0, 123456, UTC),
        "local": datetime.fromisoformat("2027-03-28T02:30:00.000001"),
        "readings": [0.1, -0.0, 5e-324, 1.7976931348623157e308, math.nan, -math.inf],
        "weight": 1.5,
        "blobs": {TEXT: bytes(range(256)), "": b""},
        "payment": ("shop.Card", {"last_digits": 42}),
        "extra": -(2**53) - 1,
        "parent": None,
    }
    other = order | {
        "note": None,
        "payment": ("shop.Cash", {}),
        "extra": "text",
        "readings": [],
    }
    yield Sample({"id": 1, "address": ADDRESS}, first, deserialize)
    yield Sample(order, second, deserialize)
    yield Sample(None, second, deserialize)
    yield Sample(other | {"parent": order}, second, deserialize)
    yield Sample({"id": -(2**63), "address": ADDRESS}, first, deserialize)
    yield Sample(b"\x00raw", AvroSerializer(registry, '"bytes"'), deserialize)


def message_class(file: str, name: str) -> Any:
    """Compiled by protoc into a pool of its own, since two versions share their names."""
    includes = [
        SCHEMAS,
        Path(protoc.__file__).parent / "_proto",
        Path(google.type.money_pb2.__file__).parents[2],
    ]
    files = descriptor_pb2.FileDescriptorSet()
    files.file.add().ParseFromString(decimal_pb2.DESCRIPTOR.serialized_pb)
    with tempfile.TemporaryDirectory() as scratch:
        given, compiled = Path(scratch, "given"), Path(scratch, "compiled")
        given.write_bytes(files.SerializeToString())
        options = [f"--descriptor_set_in={given}", "--include_imports", f"-o{compiled}"]
        assert (
            protoc.main(["protoc", *(f"-I{path}" for path in includes), *options, file])
            == 0
        )
        files.ParseFromString(compiled.read_bytes())
    pool = descriptor_pool.DescriptorPool()
    for descriptor in files.file:
        pool.Add(descriptor)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def protobuf_samples(registry: SchemaRegistryClient) -> Iterator[Sample]:
    order = json.loads((SCHEMAS / "order_v2.example.json").read_text()) | {"note": TEXT}
    for file, name, fields in [
        ("order_v1.proto", "shop.Order", {"id": 1, "address": ADDRESS}),
        ("order_v2.proto", "shop.Order", order),
        ("order_v2.proto", "shop.Order", None),
        ("order_v2.proto", "shop.Order", {}),
        (
            "order_v2.proto",
            "shop.Order",
            {"cash": False, "discount": 0, "parent": order},
        ),
        ("order_v2.proto", "shop.Refund.Reason", {"text": "late"}),
    ]:
        message = message_class(file, name)
        yield Sample(
            None if fields is None else json_format.ParseDict(fields, message()),
            ProtobufSerializer(message, registry),
            ProtobufDeserializer(message),
        )


def json_samples(registry: SchemaRegistryClient) -> Iterator[Sample]:
    second = {
        "id": 2**70,
        "address": ADDRESS,
        "lines": [{"note": TEXT, "share": 0.1}, None],
    }
    for file, value in [
        ("order_v1.json", {"id": 1, "address": ADDRESS}),
        ("order_v2.json", second),
        ("order_v2.json", None),
    ]:
        schema = layered(registry, "JSON", ("address.json", "address.json"), ("", file))
        deserialize = JSONDeserializer(schema, schema_registry_client=registry)
        yield Sample(value, JSONSerializer(schema, registry), deserialize)


FORMATS = {"avro": avro_samples, "protobuf": protobuf_samples, "json": json_samples}
