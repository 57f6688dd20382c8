//! Turns a list of return addresses into a chain id.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Addresses;
use super::loaded::LoadedObject;
use crate::stack::{ChainId, ModuleId, RawFrame, StackStore, python};

/// The cache starts again when it holds this many addresses.
const MAX_CACHED_ADDRESSES: usize = 1 << 17;

struct KnownModule {
    range: Range<usize>,
    bias: usize,
    id: ModuleId,
}

#[derive(Default)]
pub(super) struct Chains {
    modules: Vec<KnownModule>,
    ids: FxHashMap<Box<[usize]>, ChainId>,
    cached_addresses: usize,
}

impl Chains {
    pub fn id(&mut self, addresses: &Addresses, eval_loop: Option<usize>, store: &dyn StackStore) -> ChainId {
        if let Some(&id) = self.ids.get(addresses.list.as_slice()) {
            return id;
        }
        let mut kept = addresses.list.as_slice();
        // Drop the interpreter's own frames. They change when it specialises the calling code, which would
        // split one call site's history in two.
        if let Some(interpreter) = eval_loop.and_then(LoadedObject::containing) {
            let outside = kept.iter().rposition(|address| !interpreter.range.contains(address));
            kept = &kept[..outside.map_or(0, |index| index + 1)];
        }
        // Generated code belongs to no file and has no name to give.
        let frames: Vec<_> = kept.iter().filter_map(|&address| self.frame(address, store)).collect();
        let id = if frames.is_empty() { ChainId::NONE } else { store.chain(&frames, addresses.cut) };

        self.cached_addresses += addresses.list.len();
        if self.cached_addresses > MAX_CACHED_ADDRESSES {
            self.ids.clear();
            self.cached_addresses = addresses.list.len();
        }
        self.ids.insert(addresses.list.as_slice().into(), id);
        id
    }

    fn frame(&mut self, address: usize, store: &dyn StackStore) -> Option<RawFrame<'static>> {
        let call = address - 1;
        let index = match self.modules.iter().position(|module| module.range.contains(&call)) {
            Some(index) => index,
            None => {
                let object = LoadedObject::containing(call)?;
                python::notice_library(object.name());
                let id = store.module(&object.describe());
                self.modules.push(KnownModule { range: object.range, bias: object.bias, id });
                self.modules.len() - 1
            }
        };
        let module = &self.modules[index];
        Some(RawFrame::Native { module: module.id, offset: address.wrapping_sub(module.bias) as u64 })
    }
}
