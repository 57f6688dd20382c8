//! `VRAMTRACE_SERVE`: makes PyTorch ask the driver for each tensor, so that our pool serves it.

use std::env;

use crate::options::Options;

/// Every PyTorch reads the older name, and those that know both prefer it.
const OLDER: &str = "PYTORCH_CUDA_ALLOC_CONF";
const NEWER: &str = "PYTORCH_ALLOC_CONF";
const BACKEND: &str = "backend:cudaMallocAsync";

pub fn choose_pytorch_backend() {
    // Not `Options::get`, which would complain of a bad value in every shell and compiler that is started.
    if !Options::parse(|name| env::var_os(name)).0.serve {
        return;
    }
    let newer = env::var(NEWER).ok();
    let older = env::var(OLDER).ok().or(newer.clone()).unwrap_or_default();
    for (name, settings) in [(OLDER, older)].into_iter().chain(newer.map(|newer| (NEWER, newer))) {
        // SAFETY: this runs before `main`, when the program has one thread.
        unsafe { env::set_var(name, with_backend(&settings)) };
    }
}

fn with_backend(settings: &str) -> String {
    let is_kept =
        |part: &&str| !part.trim().is_empty() && part.split(':').next().map(str::trim) != Some("backend");
    settings.split(',').filter(is_kept).chain([BACKEND]).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_settings_are_kept() {
        assert_eq!(with_backend(""), BACKEND);
        assert_eq!(with_backend(BACKEND), BACKEND);
        assert_eq!(with_backend("a:[1:2,3:4], backend : native"), "a:[1:2,3:4],backend:cudaMallocAsync");
    }
}
