//! Imports run one way, down the list in `docs/architecture.md`.

use std::fs;
use std::path::{Path, PathBuf};

/// Each may use only those after it.
const LAYERS: [&str; 9] =
    ["intercept", "allocator", "report", "analysis", "ledger", "stack", "cuda", "pool", "options"];

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter((path.extension() == Some("rs".as_ref())).then(|| path.to_owned())),
    }
}

/// The first name after each `crate::`, and every name in a `crate::{..}` group.
fn names_used(source: &str) -> Vec<String> {
    let code: Vec<_> = source.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let is_break = |c: char| !c.is_alphanumeric() && c != '_';
    let code = code.join("\n");
    let paths = code.split("crate::").skip(1);
    let names = paths.flat_map(|path| match path.strip_prefix('{') {
        Some(group) => group.split(';').next().unwrap().split(is_break).collect(),
        None => vec![path.split(is_break).next().unwrap()],
    });
    names.map(str::to_owned).collect()
}

#[test]
fn the_scan_sees_plain_and_grouped_imports() {
    let names = names_used("use crate::report::text;\nuse crate::{cuda, pool::Pool};\n// crate::stack");
    assert!(["report", "cuda", "pool"].iter().all(|name| names.contains(&name.to_string())));
    assert!(!names.contains(&"stack".to_string()));
}

#[test]
fn no_layer_imports_one_above_it() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut upward = Vec::new();
    for file in sources(&src).into_iter().filter(|file| *file != src.join("lib.rs")) {
        let layer = Path::new(file.strip_prefix(&src).unwrap().iter().next().unwrap()).with_extension("");
        let depth = LAYERS.iter().position(|name| layer == Path::new(name));
        let above = &LAYERS[..depth.unwrap_or_else(|| panic!("{} is in no layer", file.display()))];
        let used = names_used(&fs::read_to_string(&file).unwrap());
        upward.extend(
            used.into_iter().filter(|name| above.contains(&name.as_str())).map(|name| (file.clone(), name)),
        );
    }
    assert!(upward.is_empty(), "imports that run upwards: {upward:#?}");
}

#[test]
fn the_simulator_shares_no_code_with_the_product() {
    let sim = Path::new(env!("CARGO_MANIFEST_DIR")).join("crates/sim");
    for package in ["", "driver", "toolkit"] {
        let manifest = fs::read_to_string(sim.join(package).join("Cargo.toml")).unwrap();
        let is_product = |line: &str| line.starts_with("vramtrace") && !line.starts_with("vramtrace-sim");
        assert!(!manifest.lines().any(is_product), "crates/sim/{package} depends on the product");
    }
}
