fn main() {
    // Nothing names a symbol of libtorch_cuda, so the linker would leave it out.
    println!("cargo::rustc-link-arg=-Wl,--no-as-needed,-ltorch_cuda");
}
