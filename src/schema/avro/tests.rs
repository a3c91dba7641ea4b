use apache_avro::types::Value as Avro;
use apache_avro::writer::datum::GenericDatumWriter;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::schema::{Decoder, Reference, SchemaType};

fn decoder(schema: &Value) -> Decoder {
    Decoder::new(SchemaType::Avro, &schema.to_string(), &[]).unwrap()
}

/// As Apache's own library writes it.
fn encode(schema: &Value, value: Avro) -> Vec<u8> {
    let schema = apache_avro::Schema::parse_str(&schema.to_string()).unwrap();
    let writer = GenericDatumWriter::builder(&schema).build().unwrap();
    writer.write_value_to_vec(value).unwrap()
}

fn long(value: i64) -> Vec<u8> {
    encode(&json!("long"), Avro::Long(value))
}

fn record(name: &str, field_type: Value) -> Value {
    json!({"type": "record", "name": name, "fields": [{"name": "v", "type": field_type}]})
}

/// Checks a value as the field of a record.
#[track_caller]
fn check(field_type: Value, payload: &[u8], expected: &str) {
    let json = decoder(&record("R", field_type)).checked(payload);
    assert_eq!(json, Some(format!(r#"{{"v":{expected}}}"#)));
}

#[test]
fn numbers_keep_every_digit() {
    check(json!("long"), &long(i64::MIN), "-9223372036854775808");
    check(json!("long"), &long((1 << 53) + 1), "9007199254740993");
    check(json!("float"), &0.1_f32.to_le_bytes(), "0.1");
    for (value, expected) in [
        (-0.0, "-0.0"),
        (5e-324, "5e-324"),
        (f64::NAN, r#""NaN""#),
        (f64::INFINITY, r#""Infinity""#),
        (f64::NEG_INFINITY, r#""-Infinity""#),
    ] {
        check(json!("double"), &value.to_le_bytes(), expected);
    }
}

#[test]
fn decimals_are_strings_that_keep_their_scale() {
    for (scale, payload, expected) in [
        (2, &b"\x04\x04\xce"[..], r#""12.30""#),
        (4, b"\x02\xfb", r#""-0.0005""#),
        (2, b"\x02\x00", r#""0.00""#),
        (0, b"\x04\xff\x7f", r#""-129""#),
        (
            1,
            b"\x22\xff\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0",
            r#""-34028236692093846346337460743176821145.6""#,
        ),
        (i32::MAX, b"\x02\x01", r#""1E-2147483647""#),
    ] {
        let of = json!({"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": scale});
        check(of, payload, expected);
    }
    let big = json!({"type": "bytes", "logicalType": "big-decimal"});
    check(big, b"\x06\x02\x0c\x05", r#""12E+3""#);
}

#[test]
fn times_are_iso_8601_within_the_calendar_and_numbers_beyond_it() {
    for (of, logical_type, ticks, expected) in [
        ("int", "date", -1, r#""1969-12-31""#),
        ("int", "date", 2_932_896, r#""9999-12-31""#),
        ("int", "date", 2_932_897, "2932897"),
        ("int", "time-millis", 86_399_999, r#""23:59:59.999""#),
        ("int", "time-millis", 86_400_000, "86400000"),
        ("long", "time-micros", -1, "-1"),
        (
            "long",
            "timestamp-millis",
            0,
            r#""1970-01-01T00:00:00.000Z""#,
        ),
        (
            "long",
            "timestamp-micros",
            -1,
            r#""1969-12-31T23:59:59.999999Z""#,
        ),
        ("long", "timestamp-millis", i64::MAX, "9223372036854775807"),
        (
            "long",
            "local-timestamp-nanos",
            1,
            r#""1970-01-01T00:00:00.000000001""#,
        ),
        ("long", "date", 5, "5"),
        ("long", "unheard-of", 5, "5"),
    ] {
        let of = json!({"type": of, "logicalType": logical_type});
        check(of, &long(ticks), expected);
    }
}

#[test]
fn a_fixed_is_base64_unless_it_has_a_logical_type() {
    let fixed =
        |size, logical| json!({"type": "fixed", "name": "F", "size": size, "logicalType": logical});
    let bytes: Vec<u8> = (0..16).collect();
    check(fixed(2, "uuid"), &bytes[..2], r#""AAE=""#);
    check(
        fixed(16, "uuid"),
        &bytes,
        r#""00010203-0405-0607-0809-0a0b0c0d0e0f""#,
    );
    let period = r#"{"months":1,"days":2,"milliseconds":3}"#;
    check(
        fixed(12, "duration"),
        b"\x01\0\0\0\x02\0\0\0\x03\0\0\0",
        period,
    );
}

#[test]
fn a_union_names_its_branch_only_if_the_value_would_not() {
    check(json!(["null", "string"]), b"\x00", "null");
    check(json!(["null", "string", "long"]), b"\x04\x06", "3");
    check(json!(["null", "string", "bytes"]), b"\x00", "null");
    check(
        json!(["string", "bytes"]),
        b"\x02\x02a",
        r#"{"bytes":"YQ=="}"#,
    );
    let records = json!([record("x.A", json!("int")), record("x.B", json!("int"))]);
    check(records, b"\x02\x02", r#"{"x.B":{"v":1}}"#);
}

#[test]
fn collections_may_come_in_several_blocks_with_or_without_a_length() {
    let array = json!({"type": "array", "items": "int"});
    check(array.clone(), b"\x00", "[]");
    check(array, b"\x03\x04\x02\x04\x02\x06\x00", "[1,2,3]");
    let map = json!({"type": "map", "values": "boolean"});
    check(map, b"\x02\x04\"\n\x01\x00", r#"{"\"\n":true}"#);
}

#[test]
fn references_resolve_in_any_order_and_by_namespace() {
    let reference = |schema: Value| Reference {
        name: "any".into(),
        text: schema.to_string(),
    };
    let mut references = [
        reference(record("shop.Line", json!("Size"))),
        reference(
            json!({"type": "enum", "name": "Size", "namespace": "shop", "symbols": ["S", "L"]}),
        ),
    ];
    let root = r#"["null", "shop.Line"]"#;
    for _ in 0..2 {
        let decoder = Decoder::new(SchemaType::Avro, root, &references).unwrap();
        assert_eq!(decoder.checked(b"\x02\x02").unwrap(), r#"{"v":"L"}"#);
        references.reverse();
    }
    let error = Decoder::new(SchemaType::Avro, root, &references[..1]).err();
    assert_eq!(
        error.unwrap().to_string(),
        "the type shop.Size is not defined"
    );
}

#[test]
fn a_schema_of_just_bytes_has_no_length() {
    assert_eq!(
        decoder(&json!("bytes")).checked(b"abc").unwrap(),
        r#""YWJj""#
    );
}

#[test]
fn payloads_that_do_not_fit_the_schema_are_refused() {
    for (schema, payload) in [
        (json!("string"), &b"\x06ab"[..]),
        (json!("string"), b"\x02\xff"),
        (json!("string"), b"\x01"),
        (json!("int"), b"\x02\x02"),
        (json!("int"), &long(1 << 31)),
        (json!("long"), b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x02"),
        (json!("boolean"), b"\x02"),
        (json!(["null", "int"]), b"\x04"),
        // It fits, but would read as a tombstone.
        (json!(["null", "int"]), b"\x00"),
    ] {
        assert_eq!(
            decoder(&schema).checked(payload),
            None,
            "{schema} {payload:?}"
        );
    }
}

#[test]
fn nesting_stops_at_100_levels() {
    let list = decoder(&record("Node", json!(["null", "Node"])));
    let nodes = |count: usize| [vec![2; count - 1], vec![0]].concat();
    assert!(list.checked(&nodes(100)).is_some());
    assert_eq!(list.checked(&nodes(101)), None);
    assert_eq!(decoder(&record("Loop", json!("Loop"))).checked(b""), None);
}

#[test]
fn a_few_bytes_cannot_claim_endless_output() {
    let nulls = decoder(&json!({"type": "array", "items": "null"}));
    assert_eq!(nulls.checked(&[long(i64::MAX), long(0)].concat()), None);

    let doubling = (0..30).fold(record("T0", json!("null")), |inner, level| {
        json!({"type": "record", "name": format!("T{}", level + 1), "fields": [
            {"name": "a", "type": inner}, {"name": "b", "type": format!("T{level}")}]})
    });
    assert_eq!(decoder(&doubling).checked(b""), None);

    let decimal = decoder(&json!({"type": "bytes", "logicalType": "decimal", "precision": 9}));
    assert!(decimal.checked(&[1; 1024]).is_some());
    assert_eq!(decimal.checked(&[1; 1025]), None);
}

proptest! {
    #[test]
    fn what_apache_avro_writes_reads_back(entries: Vec<(String, i64)>, damage: (usize, u8)) {
        let schema = json!({"type": "array", "items": {"type": "map", "values": "long"}});
        let maps = entries.iter().map(|(k, v)| Avro::Map([(k.clone(), Avro::Long(*v))].into()));
        let mut payload = encode(&schema, Avro::Array(maps.collect()));
        let expected: Value = entries.iter().map(|(key, value)| json!({key: value})).collect();
        let decoder = decoder(&schema);
        let json = decoder.checked(&payload).unwrap();
        prop_assert_eq!(serde_json::from_str::<Value>(&json).unwrap(), expected);

        let at = damage.0 % payload.len();
        prop_assert_eq!(decoder.checked(&payload[..at]), None);
        payload[at] = damage.1;
        decoder.checked(&payload);
    }
}
