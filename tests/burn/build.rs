fn main() {
    // cubecl names LLVM's functions, but with `cuda-cpp` it calls none.
    println!("cargo::rustc-link-arg=-Wl,--unresolved-symbols=ignore-all");
}
