//! A store that keeps chains in memory, and C libraries built for a test.

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{ChainId, Module, ModuleId, RawFrame, StackStore};

pub type Frames = Vec<(Module, u64)>;

/// Its frames, and whether it was cut.
type Chain = (Vec<(ModuleId, u64)>, bool);

#[derive(Default)]
pub struct TestStore {
    modules: RefCell<Vec<Module>>,
    chains: RefCell<Vec<Chain>>,
    pub calls: Cell<usize>,
}

fn index_of<T: PartialEq>(list: &RefCell<Vec<T>>, item: T) -> u32 {
    let mut list = list.borrow_mut();
    list.iter().position(|known| *known == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    }) as u32
}

impl StackStore for TestStore {
    fn module(&self, module: &Module) -> ModuleId {
        ModuleId(index_of(&self.modules, module.clone()))
    }

    fn chain(&self, frames: &[RawFrame<'_>], cut: bool) -> ChainId {
        self.calls.set(self.calls.get() + 1);
        let native = frames.iter().map(|frame| match *frame {
            RawFrame::Native { module, offset } => (module, offset),
            RawFrame::Python { .. } => panic!("this process has no Python"),
        });
        ChainId(index_of(&self.chains, (native.collect(), cut)) + 1)
    }
}

impl TestStore {
    pub fn frames(&self, chain: ChainId) -> Frames {
        let (modules, chains) = (self.modules.borrow(), self.chains.borrow());
        let frames = chains[chain.0 as usize - 1].0.iter();
        frames.map(|&(module, offset)| (modules[module.0 as usize].clone(), offset)).collect()
    }

    pub fn is_cut(&self, chain: ChainId) -> bool {
        self.chains.borrow()[chain.0 as usize - 1].1
    }
}

/// Builds `frames.c` as a shared library.
pub fn build_library(folder: &Path, name: &str, flags: &[&str]) -> PathBuf {
    let library = folder.join(name);
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/stack/frames.c");
    let mut compile = Command::new("cc");
    compile.args(["-shared", "-fPIC", "-O2", "-g", "-fno-optimize-sibling-calls", "-Wl,--build-id"]);
    assert!(compile.args(flags).arg(source).arg("-o").arg(&library).status().unwrap().success());
    library
}
