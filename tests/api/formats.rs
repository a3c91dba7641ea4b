//! Bytes that fit their format, and bytes that do not.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rig::{Embedded, RawBatch, Record};
use serde_json::json;

fn nested(levels: usize) -> String {
    "[".repeat(levels) + &"]".repeat(levels)
}

/// Checks each value's text in a batch; `None` where it must come as flagged base64.
fn check(format: &str, cases: &[(&[u8], Option<&str>)]) {
    let broker = Embedded::start(1);
    let records = cases
        .iter()
        .map(|(bytes, _)| Record::default().value(bytes));
    broker.topic.produce(records.chain([Record::default()]));
    let settings = broker.sidecar().set("delivery.value_format", format);
    let sidecar = settings.set("produce.topics", "orders").start();

    let reply = sidecar.post("/v1/receive", json!({"min_records": cases.len() + 1}));
    assert!(reply.json().is_object(), "a strict parser takes the batch");
    let batch: RawBatch = reply.ok();
    let expected = cases.iter().map(|(bytes, text)| match text {
        Some(text) => (text.to_string(), false),
        None => (format!("\"{}\"", STANDARD.encode(bytes)), true),
    });
    let received = batch.records.iter().map(|record| {
        let is_flagged = record.contains_key("value_encoding");
        (record["value"].get().to_owned(), is_flagged)
    });
    assert_eq!(
        Vec::from_iter(received),
        Vec::from_iter(expected.chain([("null".into(), false)]))
    );

    let again = sidecar.http.post(sidecar.url("/v1/produce")).json(&batch);
    assert_eq!(again.send().unwrap().status(), 200);
    let stored: Vec<_> = broker.topic.read().into_iter().map(|s| s.record).collect();
    let (first, second) = stored.split_at(cases.len() + 1);
    assert_eq!(
        first, second,
        "produced as received, the bytes are the same"
    );
}

#[test]
fn text_is_any_utf8() {
    check(
        "text",
        &[
            (b"", Some(r#""""#)),
            (b"null", Some(r#""null""#)),
            (b"\"\\\n\0", Some(r#""\"\\\n\u0000""#)),
            ("\u{1f6f5}".as_bytes(), Some("\"\u{1f6f5}\"")),
            (b"\xff", None),
            (b"\xed\xa0\x80", None),
        ],
    );
}

#[test]
fn json_is_embedded_unchanged_if_any_parser_would_take_it() {
    let exact = r#"{"b": 1.10, "a": 9223372036854775807, "b": "\ud83d\udef5 \\ud800"}"#;
    let (deepest, too_deep, endless) = (nested(100), nested(101), nested(100_000));
    let brackets_in_text = format!("\"{}\"", "[".repeat(300));
    check(
        "json",
        &[
            (exact.as_bytes(), Some(exact)),
            (deepest.as_bytes(), Some(&deepest)),
            (brackets_in_text.as_bytes(), Some(&brackets_in_text)),
            (b"[null]", Some("[null]")),
            (b"null", None),
            (b" null\n", None),
            (b"", None),
            (too_deep.as_bytes(), None),
            (endless.as_bytes(), None),
            (br#""\ud800""#, None),
            (br#""\udc00\ud800""#, None),
            (br#"1,"offset":99"#, None),
            (b"\xef\xbb\xbf{}", None),
            (b"NaN", None),
        ],
    );
}

#[test]
fn base64_needs_no_flag() {
    check(
        "base64",
        &[(b"", Some(r#""""#)), (b"\xff", Some(r#""/w==""#))],
    );
}

#[test]
fn headers_keep_their_order_repeats_and_bytes() {
    let broker = Embedded::start(1);
    let record = Record::default().header("a", "1").header("a\0b", b"\xff");
    broker
        .topic
        .produce([record.null_header(b"\xff").header("a", "")]);

    let received = broker.sidecar().start().take(1).remove(0);
    assert_eq!(
        received.headers,
        [
            json!({"name": "a", "value": "1"}),
            json!({"name": "a\0b", "value": "/w==", "encoding": "base64"}),
            json!({"name": "/w==", "name_encoding": "base64", "value": null}),
            json!({"name": "a", "value": ""}),
        ]
    );
}
