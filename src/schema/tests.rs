//! The registry client against a scripted server on loopback.

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use serde_json::{Value, json};
use std::sync::Arc;
use tokio::net::TcpListener;
use tokio::sync::Notify;

use super::*;
use crate::record::Record;

type Reply = (u16, Value);

struct Server {
    config: SchemaRegistry,
    /// The target and `Authorization` header of each request.
    requests: Arc<Mutex<Vec<(String, String)>>>,
}

impl Server {
    async fn start(script: impl Fn(&str) -> Reply + Send + Sync + 'static) -> Self {
        let (script, requests) = (Arc::new(script), Arc::new(Mutex::new(Vec::new())));
        let seen = Arc::clone(&requests);
        let router = Router::new().fallback(async move |request: Request| {
            let target = request.uri().to_string();
            let (status, body) = script(&target);
            let header = request.headers().get("authorization");
            let header = header.map_or("", |value| value.to_str().unwrap());
            seen.lock().unwrap().push((target, header.to_owned()));
            let status = StatusCode::from_u16(status).unwrap();
            (status, [("location", "/moved")], body.to_string())
        });
        let config = serve(router).await;
        Self { config, requests }
    }

    fn registry(&self) -> Registry {
        Registry::new(&self.config).unwrap()
    }

    fn targets(&self) -> Vec<String> {
        let requests = self.requests.lock().unwrap();
        requests.iter().map(|(target, _)| target.clone()).collect()
    }
}

async fn serve(router: Router) -> SchemaRegistry {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let config = settings(&format!("http://{}", listener.local_addr().unwrap()));
    tokio::spawn(axum::serve(listener, router).into_future());
    config
}

fn settings(url: &str) -> SchemaRegistry {
    SchemaRegistry {
        url: Some(url.to_owned()),
        ..SchemaRegistry::default()
    }
}

fn int_schema() -> Reply {
    (200, json!({"schema": "\"int\""}))
}

fn not_found() -> Reply {
    (
        404,
        json!({"error_code": 40403, "message": "Schema not found"}),
    )
}

fn referring(schema: &str, subject: &str, version: u32) -> Reply {
    let link = json!({"name": "x", "subject": subject, "version": version});
    (200, json!({"schema": schema, "references": [link]}))
}

/// The int 1, or a record of it.
fn framed(id: u32) -> Vec<u8> {
    [&[0][..], &id.to_be_bytes(), &[2]].concat()
}

pub(super) fn key(id: u32) -> SchemaKey {
    SchemaKey {
        name: SchemaName::Id(id),
        topic: "t".into(),
        field: Field::Value,
    }
}

async fn read(registry: &Registry, id: u32) -> Result<Option<String>, Outage> {
    let record = Record::pack(&mut Vec::new(), 0, None, Some(&framed(id)), []);
    let mut out = Vec::new();
    registry.load(&key(id)).await?;
    let decoded = (registry
        .reader("t".into())
        .decode(&record.parts(), Field::Value, &mut out))
    .ok();
    assert_eq!(decoded, (!out.is_empty()).then_some(SchemaName::Id(id)));
    Ok(decoded.map(|_| String::from_utf8(out).unwrap()))
}

#[tokio::test]
async fn a_schema_is_fetched_once_from_below_the_configured_path() {
    let mut server = Server::start(|_| int_schema()).await;
    server.config.url.as_mut().unwrap().push_str("/ccompat/v7/");
    let registry = server.registry();
    for _ in 0..2 {
        assert_eq!(read(&registry, 7).await.unwrap().unwrap(), "1");
    }
    assert_eq!(
        server.targets(),
        ["/ccompat/v7/schemas/ids/7?subject=t-value"]
    );
}

#[tokio::test]
async fn an_answer_that_decodes_nothing_is_remembered_and_is_no_outage() {
    // An unknown id is asked for without its subject too, and a reference needs its context.
    for (requests, reply) in [
        (2, not_found()),
        (1, (200, json!({"schema": "{"}))),
        (
            1,
            (
                200,
                json!({"schema": "message {", "schemaType": "PROTOBUF"}),
            ),
        ),
        (1, (200, json!({"schema": "", "schemaType": "XML"}))),
        (1, (200, json!({"schema": " ".repeat(5 << 20) + "\"int\""}))),
        (2, referring("\"int\"", "..", 1)),
    ] {
        let server = Server::start(move |_| reply.clone()).await;
        let registry = server.registry();
        assert_eq!(read(&registry, 7).await.unwrap(), None);
        assert_eq!(read(&registry, 7).await.unwrap(), None);
        assert_eq!(server.targets().len(), requests);
    }
}

#[tokio::test]
async fn any_other_answer_is_an_outage_that_leaves_no_trace() {
    for status in [200, 302, 401, 403, 404, 429, 500, 503] {
        let failure = Mutex::new(Some((status, json!({"error_code": status}))));
        let server =
            Server::start(move |_| failure.lock().unwrap().take().unwrap_or_else(int_schema)).await;
        let registry = server.registry();
        let outage = read(&registry, 7).await.unwrap_err().to_string();
        assert!(outage.contains(&status.to_string()), "{outage}");
        assert_eq!(read(&registry, 7).await.unwrap().unwrap(), "1");
    }
}

#[tokio::test]
async fn a_silent_registry_is_an_outage_that_shows_no_secret() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!(
        "http://me:hunter2@{}/?key=hunter2",
        listener.local_addr().unwrap()
    );
    let outage = read(&Registry::new(&settings(&url)).unwrap(), 7).await;
    let outage = outage.unwrap_err().to_string();
    assert!(
        outage.contains("timed out") && !outage.contains("hunter2"),
        "{outage}"
    );
}

#[tokio::test]
async fn a_cancelled_load_does_not_hold_up_the_next() {
    let asked = Arc::new(Notify::new());
    let first_request = Arc::new(Mutex::new(Some(Arc::clone(&asked))));
    let router = Router::new().fallback(async move || {
        let asked = first_request.lock().unwrap().take();
        if let Some(asked) = asked {
            asked.notify_one();
            std::future::pending::<()>().await;
        }
        int_schema().1.to_string()
    });
    let registry = Registry::new(&serve(router).await).unwrap();
    tokio::select! {
        outcome = read(&registry, 7) => panic!("no answer was sent, yet {outcome:?}"),
        () = asked.notified() => {}
    }
    assert_eq!(read(&registry, 7).await.unwrap().unwrap(), "1");
}

#[tokio::test]
async fn a_subject_is_escaped_and_a_cycle_of_references_ends() {
    let subject = "a/../b c?d#%2F";
    let record = r#"{"type": "record", "name": "x", "fields": [{"name": "v", "type": "int"}]}"#;
    let server = Server::start(move |target| match target {
        "/schemas/ids/7?subject=t-value" => referring("\"x\"", subject, 3),
        _ => referring(record, subject, 3),
    })
    .await;
    assert_eq!(
        read(&server.registry(), 7).await.unwrap().unwrap(),
        r#"{"v":1}"#
    );
    let escaped = "/subjects/a%2F..%2Fb%20c%3Fd%23%252F/versions/3?deleted=true";
    assert_eq!(
        server.targets(),
        [
            "/schemas/ids/7?subject=t-value",
            "/schemas/ids/7/subjects?subject=t-value",
            escaped
        ]
    );
}

#[tokio::test]
async fn a_reference_is_in_the_context_of_the_schema_that_has_it() {
    let record =
        |field| json!({"type": "record", "name": "x", "fields": [{"name": field, "type": "int"}]});
    let server = Server::start(move |target| match target.split('?').next().unwrap() {
        "/schemas/ids/7" => referring("\"x\"", "common", 1),
        "/schemas/ids/7/subjects" => (200, json!([":.prod:t-value"])),
        "/subjects/:.prod:common/versions/1" => {
            (200, json!({"schema": record("ours").to_string()}))
        }
        _ => (200, json!({"schema": record("theirs").to_string()})),
    })
    .await;
    assert_eq!(
        read(&server.registry(), 7).await.unwrap().unwrap(),
        r#"{"ours":1}"#
    );
}

#[tokio::test]
async fn an_endless_chain_of_references_is_given_up() {
    let versions = Mutex::new(1..);
    let server =
        Server::start(move |_| referring("\"int\"", "s", versions.lock().unwrap().next().unwrap()))
            .await;
    assert_eq!(read(&server.registry(), 7).await.unwrap(), None);
    assert_eq!(server.targets().len(), 258);
}

#[tokio::test]
async fn a_rotated_password_is_used() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "old\n").unwrap();
    let mut server = Server::start(|_| int_schema()).await;
    server.config.username = Some("me".into());
    server.config.password_file = Some(file.path().into());
    let registry = server.registry();
    let sent_for = async |id| {
        read(&registry, id).await.unwrap();
        server.requests.lock().unwrap().pop().unwrap().1
    };
    assert_eq!(sent_for(0).await, "Basic bWU6b2xk");
    std::fs::write(&file, "new").unwrap();
    let rotated = async {
        for id in 1.. {
            if sent_for(id).await == "Basic bWU6bmV3" {
                break;
            }
        }
    };
    let limit = std::time::Duration::from_secs(20);
    tokio::time::timeout(limit, rotated).await.unwrap();
}

#[test]
fn a_bad_setting_is_named() {
    let not_pem = tempfile::NamedTempFile::new().unwrap();
    let path = || Some(not_pem.path().into());
    for (config, key) in [
        (SchemaRegistry::default(), "schema_registry.url"),
        (settings("localhost:8081"), "schema_registry.url"),
        (
            SchemaRegistry {
                ca_file: path(),
                ..settings("https://localhost")
            },
            "schema_registry.ca_file",
        ),
        (
            SchemaRegistry {
                password_file: path(),
                ..settings("https://localhost")
            },
            "schema_registry.username",
        ),
    ] {
        let error = Registry::new(&config).err().unwrap().to_string();
        assert!(error.contains(key), "{error}");
    }
}
