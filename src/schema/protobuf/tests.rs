use proptest::prelude::*;
use prost_reflect::prost::encoding::encode_varint;

use crate::schema::{Decoder, Reference, SchemaType};

fn proto3(body: &str) -> Decoder {
    let text = format!("syntax = \"proto3\"; package shop; {body}");
    Decoder::new(SchemaType::Protobuf, &text, &[]).unwrap()
}

/// Decodes the schema's first message.
fn first(decoder: &Decoder, fields: &[Vec<u8>]) -> Option<String> {
    decoder.checked(&[vec![0], fields.concat()].concat())
}

fn varint(number: u8, value: i64) -> Vec<u8> {
    let mut field = vec![number << 3];
    encode_varint(value.cast_unsigned(), &mut field);
    field
}

fn bytes(number: u8, content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut field = vec![number << 3 | 2];
    encode_varint(content.as_ref().len() as u64, &mut field);
    field.extend(content.as_ref());
    field
}

#[track_caller]
fn check(body: &str, fields: &[Vec<u8>], expected: &str) {
    assert_eq!(first(&proto3(body), fields).as_deref(), Some(expected));
}

#[test]
fn absent_fields_show_their_default_unless_absence_means_something() {
    check(
        "message M { int64 a_b = 1; string s = 2; repeated M l = 3; map<int32, M> m = 4; E e = 5;
           optional bool o = 6; M child = 7; oneof x { bool y = 8; } } enum E { NONE = 0; }",
        &[],
        r#"{"a_b":"0","s":"","l":[],"m":{},"e":"NONE"}"#,
    );
}

#[test]
fn fields_come_in_any_order_and_the_last_value_counts() {
    check(
        "message M { int32 a = 1; repeated sint32 l = 9; }",
        &[
            varint(9, 1),
            varint(1, 7),
            bytes(5, "unknown"),
            bytes(9, [2, 3]),
            varint(1, -8),
        ],
        r#"{"a":-8,"l":[-1,1,-2]}"#,
    );
}

#[test]
fn a_repeated_message_merges_unless_its_oneof_changed_in_between() {
    let body = "message M { oneof o { P p = 1; int32 n = 2; } }
                message P { int32 x = 1; int32 y = 2; }";
    let (x, y) = (|| bytes(1, varint(1, 1)), || bytes(1, varint(2, 2)));
    check(body, &[x(), y()], r#"{"p":{"x":1,"y":2}}"#);
    check(body, &[x(), varint(2, 0), y()], r#"{"p":{"x":0,"y":2}}"#);
    check(body, &[x(), varint(2, 0)], r#"{"n":0}"#);
}

#[test]
fn map_keys_are_strings_and_either_half_of_a_pair_may_be_absent() {
    check(
        "message M { map<bool, string> a = 1; map<sint64, P> b = 2; } message P { int32 x = 1; }",
        &[bytes(1, bytes(2, "no")), bytes(2, varint(1, 1))],
        r#"{"a":{"false":"no"},"b":{"-1":{"x":0}}}"#,
    );
}

#[test]
fn an_enum_is_its_first_name_or_else_its_number() {
    check(
        "message M { repeated E e = 1; }
         enum E { option allow_alias = true; NONE = 0; ON = 1; ALSO = 1; }",
        &[bytes(1, [1, 9])],
        r#"{"e":["ON",9]}"#,
    );
}

#[test]
fn indexes_count_the_messages_that_the_text_declares() {
    let implied =
        proto3("message A {} message B { map<string, int32> m = 1; message C { bool c = 1; } }");
    assert_eq!(implied.checked(b"\x02\x02").unwrap(), r#"{"m":{}}"#);
    assert_eq!(implied.checked(b"\x04\x02\x00").unwrap(), r#"{"c":false}"#);
    // As Python's serializer counts.
    assert_eq!(implied.checked(b"\x04\x02\x02").unwrap(), r#"{"c":false}"#);
    assert_eq!(implied.checked(b"\x04\x02\x04"), None);
    assert_eq!(implied.checked(b""), None);

    // As a registry prints a schema that was registered as a descriptor.
    let spelled_out = proto3(
        "message B { repeated .shop.B.MEntry m = 1;
           message MEntry { option map_entry = true; string key = 1; int32 value = 2; }
           message C { bool c = 1; } }",
    );
    assert_eq!(
        spelled_out.checked(b"\x04\x00\x02").unwrap(),
        r#"{"c":false}"#
    );
    let pair = bytes(1, bytes(1, "k"));
    assert_eq!(first(&spelled_out, &[pair]).unwrap(), r#"{"m":{"k":0}}"#);
}

#[test]
fn well_known_types_take_their_json_form() {
    let decoder = proto3(
        r#"import "google/protobuf/timestamp.proto"; import "google/protobuf/duration.proto";
           import "google/protobuf/wrappers.proto"; import "confluent/type/decimal.proto";
           message M { google.protobuf.Timestamp t = 1; google.protobuf.Duration d = 2;
             google.protobuf.UInt64Value u = 3; confluent.type.Decimal c = 4; }"#,
    );
    for (number, fields, expected) in [
        (1, vec![], Some(r#"{"t":"1970-01-01T00:00:00Z"}"#)),
        (
            1,
            vec![varint(1, -1), varint(2, 5_000)],
            Some(r#"{"t":"1969-12-31T23:59:59.000005Z"}"#),
        ),
        (1, vec![varint(1, i64::MAX), varint(2, 999_999_999)], None),
        (1, vec![varint(2, -1)], None),
        (2, vec![varint(2, -50_000_000)], Some(r#"{"d":"-0.050s"}"#)),
        (
            3,
            vec![varint(1, -1)],
            Some(r#"{"u":"18446744073709551615"}"#),
        ),
        (
            4,
            vec![bytes(1, [0xfb]), varint(3, 2)],
            Some(r#"{"c":"-0.05"}"#),
        ),
    ] {
        let json = first(&decoder, &[bytes(number, fields.concat())]);
        assert_eq!(json.as_deref(), expected);
    }
}

#[test]
fn a_look_alike_of_a_well_known_type_is_an_ordinary_message() {
    for (package, name) in [
        ("google.protobuf", "Int32Value"),
        ("confluent.type", "Decimal"),
    ] {
        let text = format!("package {package}; message {name} {{}}");
        let decoder = Decoder::new(SchemaType::Protobuf, &text, &[]).unwrap();
        assert_eq!(first(&decoder, &[]).unwrap(), "{}");
    }
}

#[test]
fn proto2_groups_and_extensions_decode() {
    let text = "message M { repeated group G = 1 { optional int32 x = 2 [default = 4]; }
                  extensions 10 to 15; } extend M { optional bool flag = 10; }";
    let decoder = Decoder::new(SchemaType::Protobuf, text, &[]).unwrap();
    let fields = [
        vec![0x0b],
        varint(2, 1),
        vec![0x0c, 0x0b, 0x0c],
        varint(10, 1),
    ];
    let expected = r#"{"g":[{"x":1},{}],"[flag]":true}"#;
    assert_eq!(first(&decoder, &fields).unwrap(), expected);
    assert_eq!(first(&decoder, &[vec![0x0b; 100_000]]), None);
}

#[test]
fn custom_options_need_not_resolve() {
    let deep = "{a:".repeat(50_000) + "1" + &"}".repeat(50_000);
    let body = format!(
        r#"import "confluent/meta.proto"; option (deep) = {deep};
           message M {{ bool b = 1 [(confluent.field_meta) = {{tags: "PII"}}]; }}"#
    );
    check(&body, &[], r#"{"b":false}"#);
}

#[test]
fn an_import_that_is_missing_or_circular_is_an_error() {
    let text = r#"import "a.proto"; message M {}"#;
    let circular = Reference {
        name: "a.proto".into(),
        text: r#"import "a.proto";"#.into(),
    };
    for references in [vec![], vec![circular]] {
        let error = Decoder::new(SchemaType::Protobuf, text, &references).err();
        assert!(error.unwrap().to_string().contains("a.proto"));
    }
}

#[test]
fn payloads_that_do_not_fit_the_schema_are_refused() {
    let decoder = proto3("message M { string s = 1; int32 n = 2; repeated fixed32 l = 3; }");
    let (cut_short, stray_end) = (vec![0x0a, 5], vec![0x0c]);
    for field in [
        bytes(1, [0xff]),
        bytes(2, [1]),
        bytes(3, [1]),
        varint(0, 1),
        cut_short,
        stray_end,
    ] {
        assert_eq!(
            first(&decoder, std::slice::from_ref(&field)),
            None,
            "{field:?}"
        );
    }
}

#[test]
fn nesting_and_growth_are_limited() {
    let list = proto3("message M { M next = 1; }");
    let nodes = |count| (1..count).fold(Vec::new(), |inner, _| bytes(1, inner));
    assert!(first(&list, &[nodes(100)]).is_some());
    assert_eq!(first(&list, &[nodes(101)]), None);

    let name = "n".repeat(1000);
    let wordy = proto3(&format!("message M {{ repeated M {name} = 1; }}"));
    assert!(first(&wordy, &[bytes(1, []).repeat(10)]).is_some());
    assert_eq!(first(&wordy, &[bytes(1, []).repeat(1000)]), None);
}

/// Well-formed fields with no regard for the schema.
fn any_fields() -> impl Strategy<Value = Vec<u8>> {
    let number = (1..8_u8, any::<i64>()).prop_map(|(number, value)| varint(number, value));
    number.prop_recursive(5, 30, 3, |inner| {
        (1..8_u8, prop::collection::vec(inner, 0..4))
            .prop_map(|(number, fields)| bytes(number, fields.concat()))
    })
}

#[test]
fn any_payload_gives_json_or_nothing() {
    let decoder = proto3(
        r#"import "google/protobuf/struct.proto"; import "google/protobuf/duration.proto";
           message M { repeated M l = 1; map<int32, M> m = 2; oneof o { M a = 3; sint64 b = 4; }
             google.protobuf.Value v = 5; google.protobuf.Duration d = 6; repeated bool p = 7; }"#,
    );
    proptest!(|(fields in prop::collection::vec(any_fields(), 0..4))| {
        first(&decoder, &fields);
    });
}
