//! What cubecl's build script names. With `DOCS_RS` set, it calls none of this.

pub mod config {
    use std::ffi::OsString;
    use std::io::{ErrorKind, Result};

    pub fn llvm_path() -> Result<std::path::PathBuf> {
        Err(ErrorKind::Unsupported.into())
    }

    pub fn get_cxxflags_args(_prefix: Option<&OsString>) -> Result<Vec<String>> {
        Err(ErrorKind::Unsupported.into())
    }
}

pub mod llvm_sys {
    pub fn link() -> std::io::Result<()> {
        Err(std::io::ErrorKind::Unsupported.into())
    }
}
