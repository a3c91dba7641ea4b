//! The import rules of `docs/architecture.md`, checked against the source.

use std::path::{Path, PathBuf};

/// A module may import only from later layers.
const LAYERS: &[&[&str]] = &[
    &["main", "lib"],
    &["cli"],
    &["sidecar"],
    &["admin", "api", "errands", "pod", "push"],
    &["kafka", "lender", "server"],
    &["codec", "hub", "metrics"],
    &["config"],
    &["group"],
    &["engine"],
    &["record", "secret", "subscription", "throttle"],
];

/// The same, among the parts of `kafka`.
const KAFKA_LAYERS: &[&[&str]] = &[
    &["member", "operator"],
    &["embedded", "fetch", "inspect", "produce"],
    &["lookup"],
    &["security"],
    &["client"],
    &["ffi"],
];

/// And among those of `engine`.
const ENGINE_LAYERS: &[&[&str]] = &[
    &["calls"],
    &["commits", "flow", "schedule"],
    &["partition"],
    &["store"],
    &["policy"],
    &["progress"],
    &["settings"],
    &["ids"],
];

struct File {
    path: PathBuf,
    module: String,
    /// Without its comments.
    code: String,
}

fn sources() -> Vec<File> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut pending = vec![root.clone()];
    let mut files = Vec::new();
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = std::fs::read_to_string(&path).unwrap();
            let code = text
                .lines()
                .filter(|line| !line.trim_start().starts_with("//"));
            let path = path.strip_prefix(&root).unwrap().to_owned();
            let top = Path::new(path.iter().next().unwrap());
            let module = top.file_stem().unwrap().to_str().unwrap().to_owned();
            files.push(File {
                path,
                module,
                code: code.collect::<Vec<_>>().join("\n"),
            });
        }
    }
    assert!(files.len() > 20, "the sources were not found");
    files
}

fn layer(layers: &[&[&str]], module: &str) -> usize {
    let found = layers.iter().position(|layer| layer.contains(&module));
    found.unwrap_or_else(|| panic!("{module} is in no layer"))
}

#[test]
fn imports_point_one_way() {
    let paths = regex_lite::Regex::new(r"crate::(\w+|\{[\w, ]+\})").unwrap();
    for file in sources() {
        for path in paths.captures_iter(&file.code) {
            for imported in path[1].trim_matches(['{', '}']).split(", ") {
                let is_allowed = imported == file.module
                    || layer(LAYERS, imported) > layer(LAYERS, &file.module);
                assert!(is_allowed, "{:?} imports {imported}", file.path);
            }
        }
    }
}

#[test]
fn imports_within_kafka_point_one_way() {
    check_parts("kafka", KAFKA_LAYERS);
}

#[test]
fn imports_within_the_engine_point_one_way() {
    check_parts("engine", ENGINE_LAYERS);
}

fn check_parts(module: &str, layers: &[&[&str]]) {
    for file in sources() {
        let Some(part) = file
            .path
            .strip_prefix(module)
            .ok()
            .and_then(|it| it.iter().next())
        else {
            continue;
        };
        let is_root = file.path.iter().count() == 2;
        let parent = if is_root { "super" } else { "super::super" };
        let parent = format!("(?:crate::{module}|{parent})");
        let paths = regex_lite::Regex::new(&format!(r"{parent}::(\w+|\{{[\w, ]+\}})")).unwrap();
        let part = Path::new(part).file_stem().unwrap().to_str().unwrap();
        for path in paths.captures_iter(&file.code) {
            for imported in path[1].trim_matches(['{', '}']).split(", ") {
                let is_allowed = imported == part || layer(layers, imported) > layer(layers, part);
                assert!(is_allowed, "{:?} imports {imported}", file.path);
            }
        }
    }
}

#[test]
fn the_engine_and_the_membership_do_no_io_and_read_no_clock() {
    let is_pure = |file: &&File| matches!(&*file.module, "engine" | "group");
    for file in sources().iter().filter(is_pure) {
        for banned in [
            "tokio",
            "axum",
            "tracing",
            "std::fs",
            "std::net",
            "::now()",
            ".elapsed()",
        ] {
            assert!(!file.code.contains(banned), "{:?} uses {banned}", file.path);
        }
    }
}

#[test]
fn rdkafka_and_unsafe_stay_where_they_belong() {
    for file in sources() {
        assert!(
            file.module == "kafka" || !file.code.contains("rdkafka::"),
            "{:?} names rdkafka",
            file.path
        );
        let is_ffi = file.path == Path::new("kafka/ffi.rs");
        assert!(
            is_ffi || !file.code.contains("unsafe_code"),
            "{:?} allows unsafe",
            file.path
        );
    }
}
