//! What kind of code a host allocation came from.

use std::cell::OnceCell;

use crate::libraries::{LIBRARIES, Library, heap_library, module_name};
use vramtrace_capture::{Capture, ChainId, FrameId, OriginId, Place};

#[derive(Clone, Copy, Default)]
struct Traits {
    library: Option<usize>,
    is_torch: bool,
    is_import: bool,
}

pub struct Sources<'a> {
    capture: &'a Capture,
    frames: Vec<OnceCell<Traits>>,
}

impl<'a> Sources<'a> {
    pub fn new(capture: &'a Capture) -> Self {
        Self { capture, frames: vec![OnceCell::new(); capture.frames.len()] }
    }

    pub fn library(&self, origin: OriginId) -> Option<&'static Library> {
        let first = self.of(self.capture.origin(origin).native).filter_map(|frame| frame.library).min();
        first.map(|index| &LIBRARIES[index])
    }

    pub fn is_torch(&self, origin: OriginId) -> bool {
        self.of(self.capture.origin(origin).native).any(|frame| frame.is_torch)
    }

    /// The heap that imports allocate is recorded with no stack.
    pub fn is_import(&self, origin: OriginId) -> bool {
        let origin = self.capture.origin(origin);
        (origin.native, origin.python) == (ChainId::NONE, ChainId::NONE)
            || self.of(origin.python).any(|frame| frame.is_import)
    }

    fn of(&self, chain: ChainId) -> impl Iterator<Item = Traits> {
        let frames = self.capture.chains[chain.0 as usize].frames.iter();
        frames.map(|&id| *self.frames[id.0 as usize].get_or_init(|| self.examine(id)))
    }

    fn examine(&self, id: FrameId) -> Traits {
        let frame = self.capture.frame(id);
        if let Place::Python { .. } = frame.place {
            let mut files = frame.calls.iter().filter_map(|call| call.file.as_deref());
            return Traits {
                is_import: files.any(|file| file.starts_with("<frozen importlib")),
                ..Traits::default()
            };
        }
        let module = module_name(self.capture, frame);
        let library = heap_library(self.capture, frame);
        Traits {
            library,
            is_torch: module.starts_with("libtorch") || module.starts_with("libc10"),
            is_import: false,
        }
    }
}
