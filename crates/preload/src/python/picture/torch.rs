//! What one picture has learnt of PyTorch.

use std::ffi::CStr;

use rustc_hash::FxHashMap;
use vramtrace_holders::Vertex;

use super::Reader;
use super::object::Object;
use crate::torch::graph;

pub struct Torch {
    pub reader: graph::Reader,
    /// The vertices of C++ objects, by address.
    pub natives: FxHashMap<usize, Vertex>,
    pub module: Option<Object>,
    pub parameter: Option<Object>,
    pub optimizer: Option<Object>,
    /// Python tensors whose C++ side was found, and was not.
    pub read: usize,
    pub unread: usize,
    pub optimizers: Vec<vramtrace_capture::Optimizer>,
}

impl Torch {
    /// `loaded` finds a name in a module that has been imported.
    pub fn new(reader: &mut Reader, loaded: impl Fn(&mut Reader, &CStr, &CStr) -> Option<Object>) -> Self {
        Self {
            reader: graph::Reader::new(&mut reader.memory, reader.has_heap),
            natives: FxHashMap::default(),
            module: loaded(reader, c"torch.nn.modules.module", c"Module"),
            parameter: loaded(reader, c"torch.nn.parameter", c"Parameter"),
            optimizer: loaded(reader, c"torch.optim.optimizer", c"Optimizer"),
            read: 0,
            unread: 0,
            optimizers: Vec::new(),
        }
    }
}
