//! Builds a stub for each NVIDIA library that has versioned symbols.
//!
//! The loader warns if a library lacks a symbol version that its users need, and rustc cannot give the
//! toolkit any versions. So each stub is an empty library that defines the version and depends on the toolkit
//! for the symbols.

use std::path::{Path, PathBuf};
use std::{env, fs};

/// The name by which stubs find the toolkit.
const TOOLKIT: &str = "libcudart.so";
/// In each of NVIDIA's libraries, the version is the SONAME.
const SONAMES: [&str; 10] = [
    "libcudart.so.13",
    "libcudart.so.12",
    "libcublas.so.13",
    "libcublas.so.12",
    "libcublasLt.so.13",
    "libcublasLt.so.12",
    "libcudnn.so.9",
    "libcurand.so.10",
    "libnvrtc.so.13",
    "libnvrtc.so.12",
];

fn link(folder: &Path, soname: &str, arguments: &[&str]) {
    let mut linker = cc::Build::new().debug(false).get_compiler().to_command();
    linker.current_dir(folder).args(["-shared", "-nostdlib", "empty.c", "-o", soname]);
    linker.arg(format!("-Wl,-soname,{soname}")).args(arguments);
    assert!(linker.status().expect("the C compiler can be started").success(), "{soname} did not link");
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let write = |name: &str, text: &str| fs::write(out.join(name), text).expect("OUT_DIR is writable");
    write("empty.c", "");
    link(&out, TOOLKIT, &[]);
    let mut entries = String::new();
    for soname in SONAMES {
        write("versions", &format!("{soname} {{ local: *; }};"));
        link(&out, soname, &["-Wl,--version-script=versions,--no-as-needed", TOOLKIT]);
        entries += &format!(r#"("{soname}", include_bytes!(concat!(env!("OUT_DIR"), "/{soname}"))),"#);
    }
    write(
        "stubs.rs",
        &format!("const TOOLKIT: &str = {TOOLKIT:?};\nstatic STUBS: &[(&str, &[u8])] = &[{entries}];\n"),
    );
}
