//! Where each library's code lies.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use vramtrace::internal::loader;

use super::interface::Span;

#[derive(Clone, Default)]
pub struct Library {
    /// Of the file itself: the simulated GPU is loaded through links with NVIDIA's names.
    pub name: String,
    pub span: Span,
}

pub struct Libraries(Vec<Library>);

impl Libraries {
    pub fn loaded() -> Self {
        let mut all = Vec::new();
        loader::any_object(|info, path| {
            // SAFETY: the record's headers are valid during the visit.
            let headers = unsafe { std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
            let segments = || headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
            let start = segments().map(|header| header.p_vaddr).min().unwrap_or(0);
            let end = segments().map(|header| header.p_vaddr + header.p_memsz).max().unwrap_or(0);
            let path = PathBuf::from(OsStr::from_bytes(path.to_bytes()));
            all.push(Library {
                name: path
                    .canonicalize()
                    .unwrap_or(path)
                    .file_name()
                    .unwrap_or_default()
                    .to_string_lossy()
                    .into(),
                span: Span {
                    start: info.dlpi_addr.wrapping_add(start) as usize,
                    size: (end - start) as usize,
                },
            });
            false
        });
        Self(all)
    }

    pub fn holding(&self, address: usize) -> Library {
        self.0.iter().find(|library| library.span.holds(address)).cloned().unwrap_or_default()
    }

    /// The shim and the simulated GPU.
    pub fn ours(&self) -> impl Iterator<Item = Span> {
        let here = Self::loaded as *const () as usize;
        let is_ours = move |library: &&Library| {
            library.span.holds(here) || library.name.starts_with("libvramtrace_sim")
        };
        self.0.iter().filter(is_ours).map(|library| library.span)
    }

    pub fn loader(&self) -> Span {
        self.named("ld-")
    }

    pub fn c_library(&self) -> Span {
        self.holding(libc::gnu_get_libc_version as *const () as usize).span
    }

    pub fn unwinder(&self) -> Span {
        self.named("libgcc_s.")
    }

    pub fn has_simulated_gpu(&self) -> bool {
        self.named("libvramtrace_sim").size != 0
    }

    fn named(&self, prefix: &str) -> Span {
        self.0
            .iter()
            .find(|library| library.name.starts_with(prefix))
            .map(|library| library.span)
            .unwrap_or_default()
    }
}
