//! Each format of a push, answers in its reply, and its trace.

use rig::{Embedded, Record, Scratch, wait_for_eq};
use serde_json::{Value, json};

use crate::app::{App, TRACEPARENT, records};
use crate::schemas::{avro, framed, start_with};
use crate::wire::Message;

/// What the app is sent for each record.
fn pushes<const N: usize>(settings: &[(&str, &str)], sent: [Record; N]) -> [Message; N] {
    let (broker, app) = (Embedded::start(1), App::listen());
    broker
        .topic
        .produce(sent.map(|record| record.timestamp(1_798_761_600_000)));
    let sidecar = app.sidecar(&broker).set("delivery.ordering", "partition");
    let _sidecar = (settings.iter())
        .fold(sidecar, |all, (key, value)| all.set(key, value))
        .start();
    let pushes = [(); N].map(|()| app.answer("200"));
    broker.wait_for_committed(&[N as i64]);
    pushes
}

#[track_caller]
fn assert_headers(push: &Message, expected: &[(&str, &str)]) {
    for &(name, value) in expected {
        assert_eq!(
            push.headers.get(name).map_or("(none)", String::as_str),
            value,
            "{name} in {:?}",
            push.headers
        );
    }
}

#[test]
fn raw_is_the_value_byte_for_byte_with_the_rest_in_headers() {
    let [json, binary, tombstone, huge] = pushes(
        &[("push.format", "raw"), ("delivery.value_format", "json")],
        [
            Record::new("a b/\u{e9}\r\n", " {\"a\": 1.10}\n")
                .header("x=", "1&2")
                .null_header("n")
                .header("x=", ""),
            Record::new(b"\xff", b"\0\xff").header("content-type", "image/png"),
            Record::default()
                .key("")
                .header("content-type", "a\r\nX-Extra: 1"),
            Record::new("k".repeat(20_000), "1").header("big", "v".repeat(20_000)),
        ],
    );
    assert_eq!(
        (&*json.body, &*binary.bytes),
        (" {\"a\": 1.10}\n", &b"\0\xff"[..])
    );
    assert_headers(
        &json,
        &[
            ("content-type", "application/json"),
            ("pillion-key", "a%20b%2F%C3%A9%0D%0A"),
            ("pillion-headers", "x%3D=1%262&n&x%3D="),
            ("pillion-topic", "orders"),
            ("pillion-timestamp", "1798761600000"),
            ("pillion-tombstone", "(none)"),
        ],
    );
    assert_headers(
        &binary,
        &[
            ("content-type", "image/png"),
            ("pillion-key", "%FF"),
            ("pillion-offset", "1"),
        ],
    );
    assert_headers(
        &tombstone,
        &[
            ("pillion-tombstone", "true"),
            ("pillion-key", ""),
            ("x-extra", "(none)"),
        ],
    );
    assert_headers(
        &huge,
        &[
            ("pillion-omitted", "key, headers"),
            ("pillion-key", "(none)"),
        ],
    );
}

#[test]
fn raw_is_json_under_a_schema_and_else_takes_the_configured_content_type() {
    let (broker, app) = (Embedded::start(1), App::listen());
    broker.topic.produce([
        framed(1, &[6]).header("content-type", "application/avro"),
        Record::default().value("?"),
    ]);
    let settings =
        (app.sidecar(&broker).set("push.format", "raw")).set("delivery.ordering", "partition");
    let _running = start_with(settings, |_| avro(&[("amount", "int")]));
    let [decoded, unframed] = [(); 2].map(|()| app.answer("200"));
    assert_eq!((&*decoded.body, &*unframed.body), (r#"{"amount":3}"#, "?"));
    assert_headers(&decoded, &[("content-type", "application/json")]);
    assert_headers(&unframed, &[("content-type", "application/octet-stream")]);

    let settings = [
        ("push.format", "raw"),
        ("push.headers.content_type", "text/csv"),
    ];
    let [push] = pushes(&settings, [Record::new("k", "a,b")]);
    assert_headers(&push, &[("content-type", "text/csv")]);
}

#[test]
fn a_cloudevent_keeps_its_attributes_and_any_other_record_gets_knatives() {
    let event = json!({"specversion": "1.0", "id": "7", "source": "/shop", "type": "paid", "time": "yesterday", "tries": 2, "data": {"a": 1}});
    let binary = Record::new("k", "hi")
        .header("ce_specversion", "1.0")
        .header("ce_source", "/s");
    let [structured, binary, half] = pushes(
        &[("push.format", "cloudevents")],
        [
            Record::new("k", event.to_string()).header(
                "content-type",
                "Application/CloudEvents+JSON; charset=utf-8",
            ),
            binary
                .clone()
                .header("ce_id", "a \"b\" 5% \u{e9}")
                .header("ce_type", "t"),
            binary.key(b"\xff").header("Content-Length", "1"),
        ],
    );
    assert_eq!(
        [&*structured.body, &binary.body, &half.body],
        [r#"{"a":1}"#, "hi", "hi"]
    );
    assert_headers(
        &structured,
        &[
            ("ce-id", "7"),
            ("ce-tries", "2"),
            ("content-type", "application/json"),
            ("ce-time", "(none)"),
            ("pillion-omitted", "attributes"),
        ],
    );
    assert_headers(
        &binary,
        &[("ce-id", "a%20%22b%22%205%25%20%C3%A9"), ("ce-type", "t")],
    );
    assert_headers(
        &half,
        &[
            ("ce-id", "partition:0/offset:2"),
            ("ce-type", "dev.knative.kafka.event"),
            ("ce-source", "/pillion/billing#orders"),
            ("ce-subject", "partition:0#2"),
            ("ce-time", "2027-01-01T00:00:00Z"),
            ("ce-partitionkey", "/w=="),
            ("ce-kafkaheadercontentlength", "1"),
        ],
    );
}

#[test]
fn dapr_wraps_what_is_no_event_and_lets_no_producer_set_the_requests_own_headers() {
    let scratch = Scratch::create();
    let token = scratch.write("token", "sesame").display().to_string();
    let event =
        r#"{"specversion":"1.0","id":"7","source":"a","type":"t","topic":"first","data":1.10}"#;
    let posing = Record::new("a b", r#"{"a":1}"#)
        .header("Tenant", "north")
        .header("Authorization", "x");
    let pushes = pushes(
        &[
            ("push.format", "dapr"),
            ("delivery.value_format", "json"),
            ("push.token_file", &token),
        ],
        [
            posing
                .header("dapr_api_token", "x")
                .header("Transfer-Encoding", "chunked")
                .header("__offset", "9"),
            Record::new("k", event),
            Record::new("k", b"\xff"),
        ],
    );
    let [wrapped, own, binary] = pushes
        .each_ref()
        .map(|it| serde_json::from_str::<Value>(&it.body).unwrap());
    assert_eq!(
        [&wrapped["data"], &wrapped["topic"], &wrapped["id"]],
        [&json!({"a": 1}), &json!("orders"), &json!("orders/0/0")]
    );
    assert_eq!(
        [
            &own["id"],
            &own["topic"],
            &own["pubsubname"],
            &binary["data_base64"]
        ],
        ["7", "first", "default", "/w=="]
    );
    assert!(pushes[1].body.contains(r#""data":1.10"#));
    assert_headers(
        &pushes[0],
        &[
            ("content-type", "application/cloudevents+json"),
            ("dapr-api-token", "sesame"),
            ("__key", "a b"),
            ("__offset", "0"),
            ("tenant", "north"),
            ("authorization", "(none)"),
            ("dapr_api_token", "(none)"),
            ("pillion-omitted", "headers"),
        ],
    );
}

#[test]
fn a_body_answers_records_one_by_one_and_one_that_is_not_understood_acks_nothing() {
    let (broker, app) = (Embedded::start(1), App::listen());
    broker.controls().create_topic("dlq", 1, 1).unwrap();
    broker
        .topic
        .produce(["a", "b", "c", "a", "d"].map(|key| Record::new(key, "row")));
    let sidecar = (app.sidecar(&broker).set("push.ack", "body"))
        .set("push.min_records", 5)
        .set("push.max_wait", "2s")
        .set("delivery.max_per_lane", 5)
        .set("dead_letter.topic", "dlq")
        .set("dead_letter.max_failures", 100)
        .start();
    let answer = |body: &dyn Fn(&[Value]) -> String| {
        let (connection, push) = app.accept();
        let mut records = records(&push);
        records.sort_by_key(|it| it["offset"].as_i64());
        connection.answer(
            "200",
            &body(&Vec::from_iter(
                records.iter().map(|it| it["receipt"].clone()),
            )),
        );
        Vec::from_iter(records.iter().map(|it| it["offset"].as_i64().unwrap()))
    };
    let each = |it: &[Value]| {
        json!({"reject": [it[2]], "nack": [{"receipt": it[3], "reason": "locked"}]}).to_string()
    };
    assert_eq!(answer(&each), [0, 1, 2, 3, 4]);

    sidecar.wait_for_log("locked");
    let foreign = r#"{"nack": ["0123456789ab-1-0"]}"#;
    for wrong in [r#"{"nacks": []}"#, "OK", "[]", r#"{"nack": [3]}"#, foreign] {
        assert_eq!(answer(&|_| wrong.into()), [3], "before {wrong}");
    }
    assert_eq!(answer(&|_| String::new()), [3]);
    broker.wait_for_committed(&[5]);
    let letters = broker.topic.kafka.topic_named("dlq").read();
    assert_eq!(
        Vec::from_iter(
            letters
                .iter()
                .map(|it| it.record.header_text("pillion.offset"))
        ),
        [Some("2")]
    );
}

#[test]
fn a_sink_that_is_short_of_keys_or_of_its_ack_setting_is_told_so() {
    let (broker, app) = (Embedded::start(1), App::listen());
    broker
        .topic
        .produce((0..60).map(|n| Record::new([n % 3], "row")));
    let sidecar = (app.sidecar(&broker).set("push.min_records", 50)).start();
    app.accept().0.answer("200", r#"{"nack": []}"#);
    sidecar.wait_for_log("count only if push.ack is");
    wait_for_eq("the code", "hot_key", || {
        sidecar.status().partitions.remove(0).limited_by["code"].clone()
    });
}

#[test]
fn status_names_a_fixed_concurrency_that_holds_records_back() {
    let (broker, app) = (Embedded::with_backlog(5), App::listen());
    let sidecar = app.sidecar(&broker).start();
    let _unanswered = app.accept();
    let limit = || sidecar.status().partitions.remove(0).limited_by;
    wait_for_eq("the code", "push_concurrency", || limit()["code"].clone());
    assert!(
        limit()["message"]
            .as_str()
            .unwrap()
            .contains("push.concurrency allows")
    );
    assert_eq!(
        sidecar.metric("pillion_push_concurrency", &[("route", "default")]),
        1.0
    );
}

#[test]
fn a_trace_goes_whole_from_a_produce_call_into_records_that_have_none_and_on_to_the_app() {
    let (broker, app) = (Embedded::start(1), App::listen());
    let sidecar = app.sidecar(&broker).set("produce.topics", "orders").start();
    let own = TRACEPARENT.replace("4bf9", "1111");
    let record = |headers: Value| json!({"topic": "orders", "key": "k", "headers": headers});
    let body = json!({"records": [record(json!([])), record(json!([{"name": "traceparent", "value": own}]))]});
    let long = Vec::from_iter((0..400).map(|n| format!("k{n}=v"))).join(",");
    let call = sidecar.http.post(sidecar.url("/v1/produce")).json(&body);
    let call = (call
        .header("traceparent", TRACEPARENT)
        .header("baggage", &long))
    .header("tracestate", "a=1")
    .header("tracestate", "b=2");
    assert_eq!(call.send().unwrap().status(), 200);

    let first = app.answer("200");
    assert_headers(
        &first,
        &[("traceparent", TRACEPARENT), ("tracestate", "a=1,b=2")],
    );
    let baggage = &first.headers["baggage"];
    assert!(baggage.len() <= 2_048 && baggage.ends_with("=v") && long.starts_with(baggage));
    assert_headers(
        &app.answer("200"),
        &[
            ("traceparent", &own),
            ("tracestate", "(none)"),
            ("baggage", "(none)"),
        ],
    );
}

#[test]
fn a_dapr_status_counts_in_any_letter_case_and_a_drop_with_nowhere_to_go_is_retried() {
    let (broker, app) = (Embedded::with_backlog(1), App::listen());
    let _sidecar = app.sidecar(&broker).set("push.format", "dapr").start();
    for reply in [
        r#"{"STATUS": "retry"}"#,
        r#"{"status": "DROP"}"#,
        r#"{"status": "later"}"#,
        "thanks",
    ] {
        app.accept().0.answer("200", reply);
    }
    broker.wait_for_committed(&[1]);
}

#[test]
fn a_burst_is_spread_over_all_free_slots_every_time() {
    let (broker, app) = (Embedded::start(1), App::listen());
    let _sidecar = (app.sidecar(&broker).set("push.concurrency", 4))
        .set("push.max_records", 100)
        .start();
    for burst in 1..=3 {
        broker.topic.produce(broker.topic.numbered(40));
        let (mut left, mut unanswered) = (40, Vec::new());
        while left > 0 {
            let (connection, push) = app.accept();
            let count = records(&push).len();
            assert!(count < 40, "all in one push");
            left -= count;
            unanswered.push(connection);
            if unanswered.len() == 4 || left == 0 {
                unanswered.drain(..).for_each(|it| it.answer("200", ""));
            }
        }
        broker.wait_for_committed(&[40 * burst]);
    }
}
