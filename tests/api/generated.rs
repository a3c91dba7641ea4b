//! What the docs take from the code. `UPDATE_DOCS=1 cargo test --test api generated` rewrites it.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::wire::{serving, without_broker};

const BEGIN: &str = "<!-- generated -->\n";
const END: &str = "<!-- end of generated -->\n";

/// Checks the part of a page between its marks or, if it has none, the whole file.
#[track_caller]
fn assert_current(name: &str, generated: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(name);
    let stored = fs::read_to_string(&path).unwrap_or_default();
    let current = match stored.split_once(BEGIN).zip(stored.split_once(END)) {
        Some(((before, _), (_, after))) => format!("{before}{BEGIN}\n{generated}\n{END}{after}"),
        None => generated.to_owned(),
    };
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return fs::write(path, current).unwrap();
    }
    assert!(
        stored == current,
        "{name} is behind the code; run UPDATE_DOCS=1 cargo test --test api generated"
    );
}

#[test]
fn the_openapi_document_is_the_one_that_is_served() {
    let document = pillion::api::openapi();
    assert_current("docs/openapi.json", &document);
    assert_eq!(
        serving(without_broker()).get("/openapi.json").text,
        document
    );
}

#[test]
fn the_config_reference_is_current() {
    assert_current("docs/configuration.md", &pillion::config::reference());
    assert_current(
        "config/pillion.schema.json",
        &pillion::config::json_schema(),
    );
}

#[test]
fn the_metrics_reference_is_current() {
    assert_current("docs/metrics.md", &pillion::metrics::Metrics::reference());
}

#[test]
fn the_manual_names_every_call_and_error_code() {
    let document: Value = serde_json::from_str(&pillion::api::openapi()).unwrap();
    let error = &document["components"]["schemas"]["ErrorReply"]["properties"]["error"];
    let codes = error["properties"]["code"]["enum"].as_array().unwrap();
    let codes = codes.iter().map(|code| code.as_str().unwrap());
    let paths = document["paths"].as_object().unwrap().keys();
    for name in codes.chain(paths.map(String::as_str)) {
        let manual = include_str!("../../docs/api.md");
        assert!(
            manual.contains(&format!("{name}`")),
            "no {name} in docs/api.md"
        );
    }
}
