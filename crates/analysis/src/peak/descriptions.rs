//! Finds the shape and the module of each block. Only some blocks were described, and the rest are like them.

use rustc_hash::FxHashMap;

use super::window::Block;
use vramtrace_capture::{self as capture, Capture, OriginId, Tensor, TensorNote};

pub struct Descriptions<'a> {
    capture: &'a Capture,
    /// By origin and address, oldest first.
    notes: FxHashMap<(OriginId, u64), Vec<&'a TensorNote>>,
}

impl<'a> Descriptions<'a> {
    pub fn new(capture: &'a Capture) -> Self {
        let mut notes = FxHashMap::<_, Vec<_>>::default();
        capture
            .tensors
            .notes
            .iter()
            .for_each(|note| notes.entry((note.origin, note.address)).or_default().push(note));
        notes.values_mut().for_each(|notes| notes.sort_by_key(|note| note.birth));
        Self { capture, notes }
    }

    fn tensor(&self, note: &TensorNote) -> &'a Tensor {
        &self.capture.tensors.descriptions[note.description as usize]
    }

    /// A block whose birth is unknown was born by `began`.
    pub fn of(&self, block: &capture::Block, began: u64) -> Option<&'a Tensor> {
        let notes = self.notes.get(&(block.origin, block.address))?;
        let latest = if block.birth == 0 { began } else { block.birth };
        let note = notes[..notes.partition_point(|note| note.birth <= latest)].last()?;
        (note.size == block.size && note.birth >= block.birth).then(|| self.tensor(note))
    }

    /// A block that was not described takes the shape of one of its origin and size, and the module of its Python
    /// frames. The blocks are in order of birth.
    pub fn lend(&self, blocks: &mut [Block<'a>]) {
        let capture = self.capture;
        let (mut tensors, mut modules) = (FxHashMap::default(), FxHashMap::default());
        for note in &capture.tensors.notes {
            let tensor = self.tensor(note);
            if let Some(origin) =
                capture.origins.get(note.origin.0 as usize).filter(|_| tensor.member.is_none())
            {
                tensors.insert((note.origin, note.size), tensor);
                modules.extend(tensor.module.map(|module| (origin.python, module)));
            }
        }
        for block in blocks {
            let origin = capture.origin(block.origin);
            if block.tensor.is_none() && block.count == 1 {
                block.describe(tensors.get(&(block.origin, block.bytes)).copied());
            }
            if let Some(module) = block.module.filter(|_| block.is_placed) {
                modules.insert(origin.python, module);
            }
            let forward = origin.backward.map(|backward| backward.forward);
            let mut chains = [origin.python].into_iter().chain(forward);
            block.module = block.module.or_else(|| chains.find_map(|chain| modules.get(&chain).copied()));
        }
    }
}
