//! The variables that configure PyTorch's allocator.

use std::ffi::OsString;

/// The variables to set so that PyTorch asks the driver for each tensor, with the user's other settings kept.
pub fn variables_to_serve(variable: impl Fn(&str) -> Option<OsString>) -> Vec<(&'static str, String)> {
    // Every PyTorch reads the older name, and those that know both prefer it.
    const OLDER: &str = "PYTORCH_CUDA_ALLOC_CONF";
    const NEWER: &str = "PYTORCH_ALLOC_CONF";
    let [older, newer] = [OLDER, NEWER].map(|name| variable(name).filter(|value| !value.is_empty()));
    let served = |settings: &OsString| with_async_backend(&settings.to_string_lossy());
    let mut variables = vec![(OLDER, served(&older.or(newer.clone()).unwrap_or_default()))];
    variables.extend(newer.map(|newer| (NEWER, served(&newer))));
    variables
}

fn with_async_backend(settings: &str) -> String {
    let is_kept = |setting: &&str| !matches!(setting.split(':').next().map(str::trim), Some("backend" | ""));
    settings.split(',').filter(is_kept).chain(["backend:cudaMallocAsync"]).collect::<Vec<_>>().join(",")
}

/// Without its cache PyTorch reports no tensors, and each driver allocation is one. It ignores values other than 0
/// and 1.
pub fn has_cache() -> bool {
    std::env::var_os("PYTORCH_NO_CUDA_MEMORY_CACHING").is_none_or(|value| value != "1")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn serving_replaces_only_the_backend() {
        assert_eq!(with_async_backend(""), "backend:cudaMallocAsync");
        assert_eq!(
            with_async_backend("roundup_power2_divisions:[256:1,>:4], backend : native,pinned_num:8"),
            "roundup_power2_divisions:[256:1,>:4],pinned_num:8,backend:cudaMallocAsync"
        );
    }
}
