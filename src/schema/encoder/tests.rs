use std::io::ErrorKind;
use std::net::TcpListener;

use serde_json::{Value, json};

use super::Encoder;
use crate::schema::{Decoder, Reference, SchemaType};

struct Schema(Encoder, Decoder);

impl Schema {
    fn new(of: SchemaType, text: &str) -> Self {
        let encoder = Encoder::new(7, of, text, &[]).unwrap();
        Self(encoder, Decoder::new(of, text, &[]).unwrap())
    }

    /// What it decodes to once it is encoded, or why it is refused.
    fn round_trip(&self, json: &str) -> String {
        match self.0.encode(json, None) {
            Ok(framed) => {
                assert_eq!(framed[..5], [0, 0, 0, 0, 7]);
                self.1.checked(&framed[5..]).expect(json)
            }
            Err(misfit) => misfit.to_string(),
        }
    }
}

/// Each line is `type | JSON | outcome` for a field `v`. The outcome is the start of a refusal, or
/// what is decoded if that differs.
fn check(schema: impl Fn(&str) -> Schema, table: &str) {
    let wrong = Vec::from_iter(table.trim().lines().filter_map(|line| {
        let cells = Vec::from_iter(line.split('|').map(str::trim));
        let (given, expected) = (cells[1], cells[cells.len() - 1]);
        let object = |json: &str| match json {
            "absent" => "{}".to_owned(),
            _ => format!(r#"{{"v":{json}}}"#),
        };
        let outcome = schema(cells[0]).round_trip(&object(given));
        let is_right = match expected.starts_with('.') {
            true => outcome.starts_with(expected),
            false => outcome == object(expected),
        };
        (!is_right).then(|| format!("{line} gave {outcome}"))
    }));
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// The field's type may be followed by its default. `long/date` is short for a logical type.
fn avro(field: &str) -> Schema {
    let field = match field.split_once('/') {
        Some((of, logical)) => json!({"type": of, "logicalType": logical}).to_string(),
        None => field.into(),
    };
    let field = field
        .replace(
            "DECIMAL",
            r#""logicalType":"decimal","precision":4,"scale":2"#,
        )
        .replace("FIXED", r#""type":"fixed","name":"F","size""#);
    let text =
        format!(r#"{{"type":"record","name":"R","fields":[{{"name":"v","type":{field}}}]}}"#);
    Schema::new(SchemaType::Avro, &text)
}

fn protobuf(of: &str) -> Schema {
    let imports = [
        "timestamp",
        "duration",
        "wrappers",
        "struct",
        "any",
        "field_mask",
    ]
    .map(|name| format!(r#"import "google/protobuf/{name}.proto";"#))
    .concat();
    let of = of.replace("g.", "google.protobuf.");
    let text = format!(
        r#"syntax = "proto3"; {imports} import "confluent/type/decimal.proto";
           message M {{ {of} v = 1; }} enum E {{ NEW = 0; PAID = 1; }}
           message O {{ oneof o {{ int32 a = 1; string b = 2; }} }}"#
    );
    Schema::new(SchemaType::Protobuf, &text)
}

#[test]
fn avro_types_read_back_or_are_refused() {
    let table = r#"
        "null" | null
        "boolean" | true
        "int" | -2147483648
        "int" | 3.0 | 3
        "int" | 2147483648 | .v: is out of range
        "int" | 1.5 | .v: must be a whole number
        "long" | -9223372036854775808
        "long" | "9007199254740993" | 9007199254740993
        "long" | 9007199254740993.0 | .v: must be a whole number
        "float" | 0.1
        "float" | 7.038531e-26
        "float" | "-Infinity"
        "float" | 1e39 | .v: is out of range
        "double" | -0.0
        "double" | "NaN"
        "string" | "é\n"
        "bytes" | "AAE="
        "bytes" | "!" | .v: must be a string of base64
        {FIXED:2} | "AAE="
        {FIXED:3} | "AAE=" | .v: must take 3 bytes
        {"type":"enum","name":"E","symbols":["A","B"]} | "B"
        {"type":"enum","name":"E","symbols":["A","B"]} | "C" | .v: must be one of
        {"type":"array","items":{"type":"map","values":"int"}} | [{},{"a":1,"b":2}]
        {"type":"array","items":{"type":"map","values":"int"}} | [{},{"a":[]}] | .v[1].a: must be
        {"type":"bytes",DECIMAL} | "-12.3" | "-12.30"
        {"type":"bytes",DECIMAL} | 12 | "12.00"
        {"type":"bytes",DECIMAL} | "1.2300" | "1.23"
        {"type":"bytes",DECIMAL} | "1.234" | .v: has more than 2 decimal places
        {"type":"bytes",DECIMAL} | "123" | .v: has more than 4 digits
        {"type":"bytes",DECIMAL} | "1E+999999999" | .v: is out of range
        {"type":"bytes",DECIMAL} | 1.5 | .v: must be a decimal in a string
        {FIXED:8,DECIMAL} | "-0.05"
        {FIXED:1,DECIMAL} | "1.28" | .v: must take 1 bytes
        bytes/big-decimal | "12E+3"
        {FIXED:16,"logicalType":"uuid"} | "00010203-0405-0607-0809-0a0b0c0d0e0f"
        {FIXED:16,"logicalType":"uuid"} | "0001" | .v: must be a UUID
        {FIXED:12,"logicalType":"duration"} | {"months":1,"days":2,"milliseconds":3}
        {FIXED:12,"logicalType":"duration"} | {"years":1} | .v.years: is not a field
        int/date | "1969-12-31"
        int/date | 2932897
        int/date | "2027-02-30" | .v: must be a date
        int/time-millis | "23:59:59.999"
        int/time-millis | "10:00:00+02:00" | .v: must be a time of day
        long/time-micros | "00:00:00.000001"
        long/timestamp-millis | "9999-12-31T23:59:59.999Z"
        long/timestamp-millis | 9223372036854775807
        long/timestamp-millis | "1970-01-01T01:59:59.9999+02:00" | "1969-12-31T23:59:59.999Z"
        long/timestamp-micros | "0001-01-01T00:00:00.000001Z"
        long/timestamp-micros | "2027-01-02T10:00:00" | .v: must be a time such as
        long/timestamp-nanos | "2027-01-02T10:00:00.000000001Z"
        long/timestamp-nanos | "2300-01-02T10:00:00Z" | .v: is out of range
        long/local-timestamp-millis | "2027-01-02T10:00:00.000"
        long/local-timestamp-micros | "2027-01-02T10:00:00Z" | .v: must be a time with no offset
        long/local-timestamp-nanos | "2027-01-02T10:00:00.000000001"
        long/unheard-of | 5"#;
    check(avro, table);
}

#[test]
fn avro_unions_and_defaults() {
    let table = r#"
        ["null","string","long"] | 3
        ["null","string","long"] | "3"
        ["null","long"] | "3" | 3
        ["null","string"] | 3 | .v: must be a string
        ["string","long"] | null | .v: must not be null
        ["string","bytes"] | {"bytes":"YQ=="}
        ["string","bytes"] | "a" | .v: must be an object that names one of string, bytes
        ["null","R",{"type":"map","values":"int"}] | {"R":{"v":{"map":{"v":1}}}}
        ["null","R"] | {"w":1} | .v.w: is not a field
        ["string","null"] | absent | null
        "int" | absent | .v: is missing
        "int","default":4 | absent | 4
        "int","default":4 | null | .v: must be a whole number
        "bytes","default":"\u00ff" | absent | "/w=="
        {"type":"bytes",DECIMAL},"default":"\u0001" | absent | "0.01"
        {"type":"int","logicalType":"date"},"default":1 | absent | "1970-01-02"
        ["bytes","string"],"default":"a" | absent | {"bytes":"YQ=="}
        {"type":"array","items":"int"},"default":[1] | absent | [1]
        "R","default":{} | absent | .v.v.v"#;
    check(avro, table);
}

#[test]
fn protobuf_types_read_back_or_are_refused() {
    let table = r#"
        int32 | -1
        int32 | null | 0
        sint32 | -2147483648
        sfixed32 | -1
        uint32 | -1 | .v: is out of range
        int64 | -5 | "-5"
        sint64 | "-9223372036854775808"
        fixed64 | "18446744073709551615"
        float | "NaN"
        double | -0.0
        bool | true
        string | "\u0000"
        bytes | "AAE="
        optional int32 | 0
        optional int32 | null | absent
        repeated E | ["NEW","PAID",9]
        repeated E | ["NEW","LOST"] | .v[1]: must be one of
        repeated string | ["","a"]
        map<bool,string> | {"false":""}
        map<sint64,O> | {"-1":{"a":0}}
        map<int32,O> | {"x":{}} | .v.x: must be a whole number
        O | {"a":1,"b":""} | .v.b: is set beside another
        O | {"c":1} | .v.c: is not a field
        g.Timestamp | "1969-12-31T23:59:59.000005Z"
        g.Timestamp | "1970-01-01T00:00:00Z"
        g.Timestamp | "0000-12-31T00:00:00Z" | .v: must be in the years 1 to 9999
        g.Duration | "-0.050s"
        g.Duration | "315576000000.999999999s"
        g.Duration | "315576000001s" | .v: is out of range
        g.Duration | "5ms" | .v: must be seconds
        g.UInt64Value | "0"
        g.Struct | {"a":[1.5,null,"",false,{},[]]}
        g.Value | null
        g.ListValue | []
        g.Any | {"type_url":"a/b","value":"AAE="}
        g.FieldMask | {"paths":["a"]}
        confluent.type.Decimal | "-12.30"
        confluent.type.Decimal | "0""#;
    check(protobuf, table);

    let proto2 = "message M { repeated group V = 1 { required int32 x = 2; } }";
    let table = r#"
        | [{"x":0},{"x":1}]
        | [{}] | .v[0].x: is missing"#;
    check(|_| Schema::new(SchemaType::Protobuf, proto2), table);
}

#[test]
fn a_protobuf_message_is_named_with_or_without_its_package() {
    let text =
        "package shop; message A { message B {} map<int32, A> m = 1; message C {} } message B {}";
    let Schema(encoder, _) = Schema::new(SchemaType::Protobuf, text);
    let indexes = |name| Some(encoder.encode("{}", Some(name)).ok()?.split_off(5));
    assert_eq!(indexes("A"), Some(vec![0]));
    assert_eq!(indexes("shop.B"), Some(vec![2, 2]));
    assert_eq!(indexes("A.B"), Some(vec![4, 0, 0]));
    assert_eq!(
        ["other.B", "A.C", "C", ""].map(indexes),
        [const { None }; 4]
    );
}

#[test]
fn json_is_validated_and_written_unchanged() {
    let schema = |of: &str| {
        Schema::new(
            SchemaType::Json,
            &format!(r#"{{"properties":{{"v":{of}}}}}"#),
        )
    };
    let table = r##"
        {"type":"number"} | 12345678901234567890.10
        {"items":{"type":"integer"}} | [1, "secret"] | .v[1]: it is not of type "integer"
        {"additionalProperties":{"type":"null"}} | {"a/b":1} | .v.a/b: it is not
        {"$ref":"#/properties/v"} | 1
        {"required":["a"]} | {} | .v: "a" is a required"##;
    check(schema, table);
}

#[test]
fn a_ref_is_found_among_the_references_and_never_fetched() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "{}").unwrap();
    for name in [
        format!("http://{}/a.json", listener.local_addr().unwrap()),
        format!("file://{}", file.path().display()),
        "common/a.json".into(),
        "../a.json".into(),
        "com.shop.Address".into(),
    ] {
        let schema = json!({"$ref": name}).to_string();
        let error = Encoder::new(7, SchemaType::Json, &schema, &[])
            .err()
            .unwrap();
        assert!(error.to_string().contains("not among"), "{error}");

        let text = r#"{"type": "integer"}"#.into();
        let encoder =
            Encoder::new(7, SchemaType::Json, &schema, &[Reference { name, text }]).unwrap();
        assert!(encoder.encode("1", None).is_ok() && encoder.encode("[]", None).is_err());
    }
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_relative_ref_resolves_under_any_id_and_from_another_reference() {
    let references = [
        ("a.json", r#"{"definitions": {"n": {"$ref": "b.json"}}}"#),
        ("b.json", r#"{"type": "integer"}"#),
    ]
    .map(|(name, text)| Reference {
        name: name.into(),
        text: text.into(),
    });
    for id in ["order.json", "https://shop.invalid/v1/order.json", "#order"] {
        let schema = json!({"$id": id, "items": {"$ref": "a.json#/definitions/n"}}).to_string();
        let encoder = Encoder::new(7, SchemaType::Json, &schema, &references).expect(id);
        assert!(encoder.encode("[1]", None).is_ok() && encoder.encode("[[]]", None).is_err());
    }
}

#[test]
fn nesting_and_size_are_limited() {
    let any = Schema::new(SchemaType::Json, "{}");
    let nested = |depth| r#"{"v":"#.repeat(depth) + "null" + &"}".repeat(depth);
    for schema in [&any, &avro(r#"["null","R"]"#), &protobuf("g.Value")] {
        assert_eq!(schema.round_trip(&nested(100)), nested(100));
        assert_eq!(
            schema.round_trip(&nested(101)),
            ": is nested over 100 levels deep"
        );
        assert!(schema.0.encode(&nested(50_000), None).is_err());
    }
    let list = |count| Value::from(vec![0; count]).to_string();
    assert!(any.0.encode(&list(200_000), None).is_ok());
    assert!(any.round_trip(&list(200_001)).contains("over 200,000"));

    let field = json!({"name": "s", "type": "string", "default": "s".repeat(1 << 20)});
    let items = json!({"type": "record", "name": "I", "fields": [field]});
    let wordy = Schema::new(
        SchemaType::Avro,
        &json!({"type": "array", "items": items}).to_string(),
    );
    let refusal = wordy.round_trip(&json!(vec![json!({}); 40]).to_string());
    assert!(refusal.contains("grows too large"), "{refusal}");
}
