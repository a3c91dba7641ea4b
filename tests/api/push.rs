//! What a push carries, and what each reply to it means.

use rig::{Embedded, Record, Scratch, wait_for, wait_for_eq};

use crate::app::{App, TRACEPARENT, records};
use crate::wire::Connection;

#[test]
fn a_push_carries_the_configured_headers_and_the_current_token() {
    let (broker, app, scratch) = (Embedded::with_backlog(1), App::listen(), Scratch::create());
    let token = scratch.write("token", "first\n");
    let _sidecar = (app.sidecar(&broker).set("push.token_file", token.display()))
        .set("push.headers.x_api_key", "Open Sesame")
        .start();

    let push = app.answer("500");
    assert_eq!(push.first_line, "POST /records?from=kafka HTTP/1.1");
    assert_eq!(push.headers["content-type"], "application/json");
    assert_eq!(push.headers["x-api-key"], "Open Sesame");
    assert_eq!(push.headers["authorization"], "Bearer first");
    assert_eq!(records(&push)[0]["key"], "key-0");

    scratch.write("token", "second\n");
    wait_for_eq("the new token", "Bearer second", || {
        app.answer("503").headers["authorization"].clone()
    });
    app.answer("204");
    broker.wait_for_committed(&[1]);
}

#[test]
fn traceparent_is_passed_on_only_when_valid() {
    let (broker, app) = (Embedded::start(1), App::listen());
    let values = [
        TRACEPARENT.to_owned(),
        TRACEPARENT.to_uppercase(),
        TRACEPARENT.replace("00f067aa0ba902b7", "0000000000000000"),
        format!("{TRACEPARENT}\r\nX-Extra: 1"),
        String::new(),
    ];
    let traced = |value| Record::new("one", "lane").header("traceparent", value);
    broker.topic.produce(values.iter().map(traced));
    let _sidecar = app.sidecar(&broker).start();

    let passed = values.map(|_| app.answer("200").headers.remove("traceparent"));
    assert_eq!(passed, [Some(TRACEPARENT.into()), None, None, None, None]);
}

#[test]
fn a_push_of_several_records_has_no_traceparent() {
    let (broker, app) = (Embedded::start(1), App::listen());
    let traced = Record::default().header("traceparent", TRACEPARENT);
    broker.topic.produce(vec![traced; 2]);
    let _sidecar = app.sidecar(&broker).set("push.max_records", 2).start();

    let push = wait_for("a push of both", || {
        Some(app.answer("503")).filter(|push| records(push).len() == 2)
    });
    assert_eq!(push.headers.get("traceparent"), None);
}

#[test]
fn a_push_follows_no_redirect_and_uses_no_proxy() {
    let (broker, app, elsewhere) = (Embedded::with_backlog(1), App::listen(), App::listen());
    let proxy = format!("http://{}", elsewhere.0.local_addr().unwrap());
    let variables = ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"].iter();
    let settings = variables.fold(app.sidecar(&broker), |all, name| all.env(name, &proxy));
    let sidecar = settings.start();

    app.answer(&format!("307 Moved\r\nLocation: {}", elsewhere.url()));
    assert_eq!(records(&app.answer("200"))[0]["attempt"], 2);
    broker.wait_for_committed(&[1]);
    sidecar.cli(&["status"]).ok();
    assert!(!elsewhere.was_called());
}

#[test]
fn a_status_means_unavailable_a_failure_or_a_rejection() {
    let (broker, app) = (Embedded::start(1), App::listen());
    broker.topic.produce(vec![Record::new("one", "lane"); 11]);
    let sidecar = (app.sidecar(&broker).set("dead_letter.topic", "dlq"))
        .set("dead_letter.max_failures", 2)
        .set("push.reject_statuses", "404, 422")
        .start();

    // Each record's replies, up to the one that settles it.
    let unavailable = ["301", "401", "403", "429", "502", "503"].map(|status| vec![status, "200"]);
    let others = [
        vec!["500", "200"],
        vec!["400", "504"],
        vec!["422"],
        vec!["404"],
        vec!["202"],
    ];
    for (offset, replies) in unavailable.iter().chain(&others).enumerate() {
        for reply in replies {
            assert_eq!(records(&app.answer(reply))[0]["offset"], offset, "{reply}");
        }
    }
    broker.wait_for_committed(&[11]);
    let cause = [("cause", "unavailable")];
    assert_eq!(sidecar.metric("pillion_records_retried_total", &cause), 6.0);
    let letters = broker.topic.kafka.topic_named("dlq").read();
    let origins = letters
        .iter()
        .map(|l| l.record.header_text("pillion.offset"));
    assert_eq!(Vec::from_iter(origins.flatten()), ["7", "8", "9"]);
}

#[test]
fn a_2xx_acks_the_batch_even_if_its_body_never_ends() {
    let (broker, app) = (Embedded::with_backlog(1), App::listen());
    let _sidecar = app.sidecar(&broker).set("delivery.lease", "1h").start();

    let mut connection = Connection::over(wait_for("a push", || app.0.accept().ok()).0);
    connection.read();
    connection.write("HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\n");
    broker.wait_for_committed(&[1]);
}

#[test]
fn a_kept_connection_that_breaks_costs_no_failure_and_a_fresh_one_does() {
    let (broker, app) = (Embedded::with_backlog(2), App::listen());
    let _sidecar = app.sidecar(&broker).set("push.max_records", 1).start();
    let (mut kept, _) = app.accept();
    kept.write("HTTP/1.1 204\r\n\r\n");
    kept.read();
    drop(kept);

    for failures in [0, 1, 2] {
        let record = &records(&app.accept().1)[0];
        assert_eq!([&record["offset"], &record["failures"]], [1, failures]);
    }
}

#[test]
fn the_start_of_a_failed_pushs_body_is_its_reason_without_our_secrets() {
    let (broker, app) = (Embedded::with_backlog(1), App::listen());
    let sidecar = app
        .sidecar(&broker)
        .set("push.headers.x_api_key", "Sesame-42")
        .start();
    let body = format!("no such\r\n  key Sesame-42 {}", "\u{e9}".repeat(100_000));
    app.accept().0.answer("500", &body);

    let line = sidecar.wait_for_log("the app is failing records");
    let reason = line["reason"].as_str().unwrap();
    let start = "the app answered 500 Internal Server Error: no such key (hidden) \u{e9}";
    assert!(reason.starts_with(start) && reason.len() <= 512, "{reason}");
}
