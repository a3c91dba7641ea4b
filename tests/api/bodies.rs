//! Requests that are oddly written, wrong, too large or slow.

use rig::{Embedded, Reply};
use serde_json::json;

use crate::answers::FOREIGN_RECEIPT;
use crate::wire::{Connection, assert_error, serving, without_broker};

const BYTES_MAX: usize = 8 << 20;

#[test]
fn a_body_is_json_however_it_was_saved_or_labelled() {
    let sidecar = serving(without_broker());
    for body in [
        "\u{feff}{\"wait_ms\": 0, \"lease_ms\": 7}",
        "\r\n{\r\n\t\"wait_ms\" : 0,\r\n\t\"lease_ms\" : 7\r\n}\r\n",
        r#"{"wait_ms": 0.0, "lease_ms": 7e0, "ack": null, "max_records": null}"#,
    ] {
        let request = sidecar.http.post(sidecar.url("/v1/receive")).body(body);
        let request = request.header("content-type", "application/x-www-form-urlencoded");
        assert_eq!(Reply::to(request).unwrap().json()["lease_ms"], 7, "{body}");
    }
}

#[test]
fn a_wrong_body_is_a_400_that_says_where() {
    let sidecar = serving(without_broker());
    let deep = format!(r#"{{"topic": "orders", "to": {}"#, "[".repeat(1 << 20));
    let long = format!(r#"{{"{}": 1}}"#, "\u{e9}".repeat(1 << 19));
    for (call, body, expected) in [
        ("receive", r#"{"maxRecords": 1}"#, "`max_records`"),
        ("receive", r#"{"max_records": 0}"#, "from 1 to 100000"),
        ("receive", r#"{"max_records": 100001}"#, "from 1 to 100000"),
        ("receive", r#"{"wait_ms": 300001}"#, "from 0 to 300000"),
        ("receive", r#"{"wait_ms": -1}"#, "wait_ms"),
        ("receive", r#"{"wait_ms": 0.5}"#, "wait_ms"),
        ("receive", r#"{"wait_ms": "5"}"#, "wait_ms"),
        ("receive", r#"{"wait_ms": 0, "wait_ms": 1}"#, "duplicate"),
        (
            "receive",
            r#"{"min_records": 3, "max_records": 2}"#,
            "above",
        ),
        ("receive", r#"{"wait_ms": 0} {}"#, "trailing"),
        ("receive", "[1]", "JSON object"),
        ("receive", "wait_ms=0", "JSON object"),
        ("receive", &long, "\u{e9}"),
        ("ack", "", "missing field `receipts`"),
        ("ack", r#"{"receipts": [null]}"#, "an empty batch has none"),
        ("ack", r#"{"receipts": ["7"]}"#, "receipts[0]"),
        ("ack", r#"{"receipts": "7"}"#, "a list of receipts"),
        ("nack", r#"{"receipts": [], "reason": "\ud800"}"#, "reason"),
        ("pause", r#"{"partition": 0}"#, "needs topic"),
        ("seek", r#"{"topic": "orders", "to": "today"}"#, "earliest"),
        ("seek", r#"{"topic": "orders", "to": "2027-01-02"}"#, "to:"),
        ("seek", &deep, "recursion limit"),
        ("leave", r#"{"now": true}"#, "unknown field"),
    ] {
        let reply = Connection::post(&sidecar, &format!("/v1/{call}"), body).reply();
        let message = assert_error(&reply, 400, "bad_request");
        assert!(message.contains(expected), "{message} for {body:.80}");
        assert!(message.len() < 1_000);
    }
}

#[test]
fn a_request_with_one_mistake_changes_nothing() {
    let broker = Embedded::with_backlog(1);
    let sidecar = broker.sidecar().start();
    let good = &sidecar.take(1)[0].receipt;

    for (path, body) in [
        ("/v1/ack", json!({"receipts": [good, "not a receipt"]})),
        ("/v1/ack", json!({"receipts": [good], "wait": true})),
        (
            "/v1/receive",
            json!({"ack": [good], "min_records": 2, "max_records": 1}),
        ),
    ] {
        assert_error(&sidecar.post(path, body), 400, "bad_request");
    }
    let whole = json!({"receipts": [good]}).to_string();
    let mut abandoned = Connection::announce(&sidecar, "/v1/ack", whole.len() + 1);
    abandoned.write(whole);
    abandoned.hang_up();
    assert_eq!(sidecar.status().partitions[0].leased, 1);
}

#[test]
fn an_unknown_path_or_method_is_an_error_like_any_other() {
    let sidecar = serving(without_broker());
    assert_error(&sidecar.post("/v1/poll", json!({})), 404, "not_found");
    assert_error(&sidecar.get("/v1/receive"), 405, "method_not_allowed");
    let reply = sidecar.post("/v1/status", json!({}));
    assert_error(&reply, 405, "method_not_allowed");
}

#[test]
fn a_body_over_the_limit_is_refused_before_it_is_sent_or_after() {
    let sidecar = serving(without_broker());
    let refused = |mut connection: Connection| {
        assert_error(&connection.reply(), 413, "body_too_large");
    };
    refused(Connection::announce(&sidecar, "/v1/ack", BYTES_MAX + 1));
    let spaces = " ".repeat(3 * BYTES_MAX);
    refused(Connection::post(&sidecar, "/v1/ack", &spaces));

    let mut endless = Connection::to(sidecar.api_address);
    endless.write("POST /v1/ack HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n");
    endless.write(format!("{:x}\r\n{spaces}\r\n", spaces.len()));
    refused(endless);

    let at_the_limit = Connection::post(&sidecar, "/v1/pause", &spaces[..BYTES_MAX]).reply();
    assert_eq!(at_the_limit.status, 200);
}

#[test]
fn the_receipts_of_the_largest_batch_fit_in_one_answer() {
    let sidecar = serving(without_broker());
    let receipts = (0..100_000).map(|index| format!("{FOREIGN_RECEIPT}00000000000-{index}"));
    assert_eq!(sidecar.answer("ack", receipts, json!({})).len(), 100_000);
}

#[test]
fn a_slow_request_holds_up_no_other() {
    let sidecar = serving(without_broker());
    let mut slow_head = Connection::to(sidecar.api_address);
    slow_head.write("POST /v1/pause HTT");
    let mut slow_body = Connection::announce(&sidecar, "/v1/pause", 2);
    slow_body.write("{");

    assert_eq!(sidecar.status().state, "joining");
    slow_body.write("}");
    slow_head.write("P/1.1\r\nHost: localhost\r\n\r\n");
    assert_eq!(
        [slow_body.reply().status, slow_head.reply().status],
        [200; 2]
    );
}
