//! The import rules of `docs/architecture.md`, checked against the source.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// A module may import only from later layers.
const LAYERS: &[&[&str]] = &[
    &["main", "lib"],
    &["cli"],
    &["process"],
    &["api"],
    &["delivery"],
    &["kafka", "schema"],
    &["metrics"],
    &["hub"],
    &["config"],
    &["filter", "group"],
    &["engine"],
    &["json", "plumbing", "record", "subscription"],
];

/// The same, among the parts of `kafka`.
const KAFKA_LAYERS: &[&[&str]] = &[
    &["inspect", "member", "operator"],
    &["embedded", "fetch", "produce"],
    &["lookup"],
    &["security"],
    &["client"],
    &["ffi"],
];

/// And among those of `engine`.
const ENGINE_LAYERS: &[&[&str]] = &[
    &["calls"],
    &["outputs", "transaction"],
    &["commits", "flow", "schedule"],
    &["partition"],
    &["store"],
    &["policy"],
    &["progress"],
    &["settings"],
    &["fetched"],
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

/// The same holds between any modules that have one parent, whatever their order.
#[test]
fn no_sibling_modules_import_each_other_in_a_circle() {
    let files = sources();
    let words = |text: &str| -> Vec<String> {
        let words = text.split(|it: char| !it.is_alphanumeric() && it != '_');
        words.map(str::to_owned).collect()
    };
    let mut imports = BTreeSet::new();
    let uses = r"(?m)^(?:pub\S* )?(?:mod (\w+);|use (?:self::)?(\w+)::([^;]+);)";
    let uses = regex_lite::Regex::new(uses).unwrap();
    for parent in &files {
        let directory = parent.path.with_extension("");
        // What the parent passes on counts as its child's.
        let mut owners = BTreeMap::new();
        for found in uses.captures_iter(&parent.code) {
            let child = found.get(1).or(found.get(2)).unwrap().as_str();
            let names = words(found.get(3).map_or(child, |names| names.as_str()));
            if files
                .iter()
                .any(|file| file.path.with_extension("") == directory.join(child))
            {
                owners.extend(names.into_iter().map(|name| (name, directory.join(child))));
            }
        }
        owners.remove("");
        // A test may use anything.
        for file in files.iter().filter(|file| !file.path.ends_with("tests.rs")) {
            let Ok(below) = file.path.strip_prefix(&directory) else {
                continue;
            };
            let part = directory
                .join(below.iter().next().unwrap())
                .with_extension("");
            let absolute = directory.to_str().unwrap().replace('/', "::");
            let relative = "super::".repeat(below.iter().count());
            let paths = format!(r"[^:](?:crate::{absolute}::|{relative})(\w+|\{{[^;]+\}})");
            for path in regex_lite::Regex::new(&paths)
                .unwrap()
                .captures_iter(&file.code)
            {
                let imported = words(&path[1])
                    .into_iter()
                    .filter_map(|name| owners.get(&name));
                imports.extend(
                    imported
                        .filter(|it| **it != part)
                        .map(|it| (part.clone(), it.clone())),
                );
            }
        }
    }
    assert!(imports.len() > 100, "the imports were not found");
    // Take away every import that begins or ends a chain. Only circles remain.
    while let Some(outer) = imports.iter().find(|(from, to)| {
        !imports.iter().any(|it| it.0 == *to) || !imports.iter().any(|it| it.1 == *from)
    }) {
        imports.remove(&outer.clone());
    }
    assert_eq!(imports, BTreeSet::new());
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
