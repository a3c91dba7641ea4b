//! Who may call the app API.

use std::os::unix::net::UnixListener;

use reqwest::blocking::Client;
use rig::{Embedded, Reply, Scratch, wait_for_eq};
use serde_json::json;

use crate::wire::{assert_error, serving, without_broker};

#[test]
fn a_request_from_a_browser_is_refused_and_takes_nothing() {
    let broker = Embedded::with_backlog(1);
    let sidecar = broker.sidecar().start();
    for origin in ["https://example.com", "null", ""] {
        for request in [
            sidecar.http.post(sidecar.url("/v1/receive")),
            sidecar.http.get(sidecar.url("/v1/status")),
            (sidecar.http).request(reqwest::Method::OPTIONS, sidecar.url("/v1/ack")),
        ] {
            let reply = Reply::to(request.header("origin", origin)).unwrap();
            assert_error(&reply, 403, "browser_refused");
        }
    }
    assert_eq!(sidecar.take(1)[0].attempt, 1);
}

#[test]
fn a_token_guards_every_call_and_is_rotated_without_a_restart() {
    let scratch = Scratch::create();
    let file = scratch.write("token", "\u{feff}first-secret \r\n");
    let settings = without_broker().set("api.token_file", file.display());
    let sidecar = serving(settings.set("log.level", "trace"));
    let status_with = |authorization: &str| {
        let request = sidecar.http.get(sidecar.url("/v1/status"));
        let reply = Reply::to(request.header("authorization", authorization));
        reply.unwrap().status
    };

    for path in ["/v1/receive", "/v1/leave", "/openapi.json", "/elsewhere"] {
        assert_error(&sidecar.post(path, json!({})), 401, "unauthorized");
    }
    for wrong in [
        "Bearer",
        "Bearer first",
        "Bearer first-secret2",
        "first-secret",
    ] {
        assert_eq!(status_with(wrong), 401, "{wrong}");
    }
    assert_eq!(status_with("Bearer first-secret"), 200);
    assert_eq!(status_with("bearer first-secret"), 200);
    assert!(sidecar.cli(&["status"]).ok().contains("joining"));

    scratch.write("token", "second-secret");
    wait_for_eq("the new token", 200, || status_with("Bearer second-secret"));
    assert_eq!(status_with("Bearer first-secret"), 401);
    assert!(!(sidecar.log() + &sidecar.metrics().text).contains("-secret"));
}

#[test]
fn an_address_beyond_loopback_needs_a_token() {
    let scratch = Scratch::create();
    let token = scratch.write("token", "secret");
    for address in ["0.0.0.0:8480", "[::]:8480", "192.0.2.1:8480"] {
        let settings = without_broker().set("api.listen", address);
        let refusal = settings.cli(&["check"]);
        assert_eq!(refusal.code, Some(2));
        assert!(refusal.stderr.contains("api.token_file"), "{refusal:?}");
        (settings
            .set("api.token_file", token.display())
            .cli(&["check"]))
        .ok();
    }
    for address in ["127.0.0.2:8480", "[::1]:8480", "localhost:8480"] {
        (without_broker().set("api.listen", address).cli(&["check"])).ok();
    }
}

#[test]
fn a_unix_socket_replaces_a_dead_one_but_no_live_one_and_no_other_file() {
    let scratch = Scratch::create();
    let socket = scratch.path().join("api.sock");
    drop(UnixListener::bind(&socket).unwrap());
    let on = |path: &std::path::Path| {
        without_broker().set("api.listen", format!("unix:{}", path.display()))
    };
    let sidecar = serving(on(&socket));

    let notes = scratch.write("notes", "keep me");
    for taken in [&socket, &notes] {
        assert_eq!(on(taken).spawn().wait().code(), Some(1));
    }
    assert_eq!(std::fs::read(notes).unwrap(), b"keep me");
    let client = Client::builder().unix_socket(socket).build().unwrap();
    let reply = Reply::to(client.get("http://localhost/v1/status")).unwrap();
    assert_eq!(reply.json()["instance_id"], "test.app-0");
    assert!(sidecar.cli(&["status"]).ok().contains("test.app-0"));
}
