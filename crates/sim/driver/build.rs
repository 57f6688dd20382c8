//! Compiles the project's CUDA kernels for the CPU, and gives the library libcuda's SONAME.

use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libcuda.so.1");
    // cuGetProcAddress must hand out this library's functions, not a preloaded shim's.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-Bsymbolic");
    println!("cargo::rerun-if-changed=cpu");

    let kernels = Path::new(&env::var_os("CARGO_MANIFEST_DIR").unwrap()).join("../../../kernels");
    println!("cargo::rerun-if-changed={}", kernels.display());
    let mut sources: Vec<PathBuf> = fs::read_dir(&kernels)
        .unwrap_or_else(|error| panic!("{}: {error}", kernels.display()))
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "cu"))
        .collect();
    sources.sort();

    let (mut includes, mut table) = (String::new(), String::new());
    for source in &sources {
        includes += &format!("#include \"{}\"\n", source.file_name().unwrap().display());
        for name in kernel_names(&fs::read_to_string(source).unwrap()) {
            table += &format!("    sim::describe<{name}>(\"{name}\"),\n");
        }
    }
    let unit = Path::new(&env::var_os("OUT_DIR").unwrap()).join("kernels.cpp");
    let table =
        format!("extern \"C\" const sim::Kernel vramtrace_sim_kernels[] = {{\n{table}    {{}},\n}};\n");
    fs::write(&unit, format!("#include \"cuda_on_cpu.h\"\n{includes}{table}")).unwrap();
    cc::Build::new()
        .cpp(true)
        .std("c++17")
        .opt_level(2)
        .flag("-fno-exceptions")
        .flag("-Wno-unknown-pragmas")
        .cpp_link_stdlib(None)
        .include("cpu")
        .include(&kernels)
        .file(&unit)
        .compile("kernels");
    println!("cargo::rustc-link-lib=m");
}

fn kernel_names(source: &str) -> Vec<String> {
    let code: Vec<&str> = source.lines().map(|line| line.split("//").next().unwrap_or_default()).collect();
    let code = code.join("\n");
    let name_of = |kernel: &str| {
        let name = kernel.split('(').next().and_then(|head| head.split_whitespace().last()).unwrap();
        let body = kernel.split_once('{').map_or("", |(_, body)| body.trim_start());
        assert!(body.starts_with("VT_FOOTPRINT"), "the kernel {name} must begin with VT_FOOTPRINT(...)");
        name.to_owned()
    };
    code.split("__global__").skip(1).map(name_of).collect()
}
