#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| vramtrace_fuzz::capture(bytes));
