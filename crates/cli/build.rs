//! Builds the shared libraries and embeds them in the command, since `cargo install` installs only binaries.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// Each package, and its folder under `crates/`.
const PACKAGES: [(&str, &str); 4] = [
    ("vramtrace-preload", "preload"),
    ("vramtrace-host", "host"),
    ("vramtrace-sim-driver", "sim/driver"),
    ("vramtrace-sim-toolkit", "sim/toolkit"),
];

fn main() {
    println!("cargo::rerun-if-env-changed=VRAMTRACE_LIBRARIES_BESIDE");
    let out = PathBuf::from(variable("OUT_DIR"));
    let beside = env::var_os("VRAMTRACE_LIBRARIES_BESIDE").is_some_and(|value| !value.is_empty());
    let libraries = if beside { Vec::new() } else { build_libraries(&out) };

    let mut hasher = DefaultHasher::new();
    let mut entries = String::new();
    for library in &libraries {
        let name = library.file_name().and_then(|name| name.to_str()).expect("a library has a name");
        let bytes = fs::read(library).unwrap_or_else(|error| panic!("{}: {error}", library.display()));
        bytes.hash(&mut hasher);
        fs::write(out.join(name), bytes).expect("OUT_DIR is writable");
        entries += &format!(r#"("{name}", include_bytes!(concat!(env!("OUT_DIR"), "/{name}"))),"#);
    }
    let digest = hasher.finish();
    let source =
        format!("static EMBEDDED: &[(&str, &[u8])] = &[{entries}];\nconst DIGEST: u64 = {digest:#x};\n");
    fs::write(out.join("embedded.rs"), source).expect("OUT_DIR is writable");
}

fn build_libraries(out: &Path) -> Vec<PathBuf> {
    let root = Path::new(&variable("CARGO_MANIFEST_DIR")).join("../..");
    // The libraries need a target folder of their own, because the outer build holds the lock on its folder.
    // OUT_DIR would not do: it differs between `cargo build` and `cargo test`, so each would compile them
    // again.
    let folder = out.ancestors().nth(2).unwrap_or(out).join("vramtrace-libraries");
    let target = variable("TARGET");
    let (profile, profile_folder) =
        if variable("PROFILE") == "release" { ("carried", "carried") } else { ("dev", "debug") };

    let mut cargo = Command::new(variable("CARGO"));
    cargo.current_dir(&root).args(["build", "--lib", "--profile", profile, "--target", &target]);
    cargo.env("CARGO_TARGET_DIR", &folder).env("CARGO_BUILD_BUILD_DIR", &folder);
    cargo.env("CARGO_PROFILE_DEV_STRIP", "debuginfo");
    // Under clippy, these variables would have the libraries linted a second time.
    cargo.env_remove("RUSTC_WORKSPACE_WRAPPER").env_remove("CLIPPY_ARGS");
    for (package, _) in PACKAGES {
        cargo.args(["--package", package]);
    }
    let status = cargo.status().expect("cargo can be started");
    assert!(status.success(), "the shared libraries did not build");

    rerun_if_changed(&root.join("Cargo.toml"));
    rerun_if_changed(&root.join("Cargo.lock"));
    let built = folder.join(target).join(profile_folder);
    let mut libraries = Vec::new();
    for (package, path) in PACKAGES {
        let library = built.join(format!("lib{}.so", package.replace('-', "_")));
        rerun_if_changed(&root.join("crates").join(path).join("Cargo.toml"));
        for source in sources_of(&library).iter().filter(|source| !source.starts_with(&folder)) {
            rerun_if_changed(source);
        }
        libraries.push(library);
    }
    libraries
}

/// Reads a library's source files from cargo's dependency file, which also names included Python files and
/// kernels.
fn sources_of(library: &Path) -> Vec<PathBuf> {
    let rule = fs::read_to_string(library.with_extension("d")).expect("cargo wrote a dependency file");
    let rule = rule.replace("\\ ", "\0");
    rule.split_whitespace().skip(1).map(|path| PathBuf::from(path.replace('\0', " "))).collect()
}

fn rerun_if_changed(path: &Path) {
    println!("cargo::rerun-if-changed={}", path.display());
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|error| panic!("{name}: {error}"))
}
