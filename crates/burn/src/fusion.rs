//! Leads a buffer back to the program's call, when fusion runs the operation later on a thread of its own.
//!
//! On the program's thread, an operation's outputs each get a new `Arc` and are returned in a `Vec<FusionTensor>`.
//! When that vector is freed, its bytes still have the first output's id. On fusion's thread, an observer is told
//! which operations are running.

use std::alloc::Layout;
use std::cell::{Cell, RefCell};
use std::mem::{ManuallyDrop, offset_of};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use burn_cubecl::fusion::FusionCubeRuntime;
use burn_fusion::observer::{BlockOperations, FusionObservation, FusionObserver};
use burn_ir::{OperationIr, TensorId, TensorStatus};
use rustc_hash::FxHashSet;

use crate::buffers::{Buffer, is_array_of};
use crate::tensors::{self, Maker};
use crate::threads;

type Tensor = burn_fusion::FusionTensor<FusionCubeRuntime>;

const COUNT: Layout = Layout::new::<([usize; 2], AtomicU32)>();
const WORD: usize = size_of::<usize>();

/// The operations that are running as one kernel, or the one that is running alone.
struct Block {
    outputs: Vec<Output>,
    buffers: Vec<Buffer>,
}

struct Output {
    operation: u64,
    bytes: u64,
    outlives_block: bool,
}

thread_local! {
    /// The latest blocks that could be a tensor's count, newest first.
    static COUNTS: Cell<[usize; 8]> = const { Cell::new([0; 8]) };
    /// It has no destructor, which an allocator may not register.
    static RUNNING: ManuallyDrop<RefCell<Option<Block>>> = const { ManuallyDrop::new(RefCell::new(None)) };
}

#[inline]
pub fn allocated(block: *mut u8, layout: Layout) {
    if layout == COUNT {
        let mut counts = COUNTS.get();
        counts.rotate_right(1);
        counts[0] = block as usize;
        COUNTS.set(counts);
    }
}

/// The id of the new tensor that a block has returned, if it has.
///
/// # Safety
/// `block` is live, and has this layout.
#[inline]
pub unsafe fn returned_in(block: *mut u8, layout: Layout) -> Option<u64> {
    let counts = is_array_of::<Tensor>(layout).then(|| COUNTS.get())?;
    // SAFETY: the block has room for a tensor, and any bits are an address or an id.
    unsafe {
        // The field is private, so its place is not known.
        let mut words =
            (0..size_of::<Tensor>() / WORD).map(|at| block.cast::<usize>().add(at).read_volatile());
        let is_new = words.any(|word| word != 0 && counts.contains(&word));
        is_new.then(|| block.add(offset_of!(Tensor, id)).cast::<TensorId>().read_volatile().value())
    }
}

/// Keeps a buffer until the running block has ended. Gives it back if none is running.
pub fn keep_for_block(buffer: Buffer) -> Option<Buffer> {
    RUNNING.with(|running| match &mut *running.borrow_mut() {
        Some(block) => {
            block.buffers.push(buffer);
            None
        }
        None => Some(buffer),
    })
}

pub fn observe() {
    std::mem::forget(FusionObservation::new(Arc::new(Observer)));
}

struct Observer;

impl FusionObserver for Observer {
    fn registered(&self, _: &OperationIr) {}

    fn block_starts(&self, operations: BlockOperations<'_>) {
        threads::unwatched(|| {
            let inputs = operations.iter().flat_map(OperationIr::inputs);
            let used_up: FxHashSet<_> = inputs
                .filter(|input| input.status == TensorStatus::ReadWrite)
                .map(|input| input.id)
                .collect();
            let mut outputs = Vec::new();
            for operation in operations.iter() {
                let Some(first) = operation.outputs().next() else { continue };
                outputs.extend(operation.outputs().map(|output| {
                    let bytes = (output.shape.num_elements() * output.dtype.size()) as u64;
                    Output {
                        operation: first.id.value(),
                        bytes,
                        outlives_block: !used_up.contains(&output.id),
                    }
                }));
            }
            RUNNING.with(|running| running.replace(Some(Block { outputs, buffers: Vec::new() })));
        });
    }

    fn block_ran(&self) {
        threads::unwatched(|| {
            let Some(Block { mut outputs, buffers }) = RUNNING.with(|running| running.take()) else { return };
            let last = outputs.last().map(|output| output.operation);
            for buffer in buffers {
                let is_kept = buffer.count.is_in_use();
                // A buffer may be padded, so it is the first of the outputs that come nearest to its size.
                let fitting = (0..outputs.len())
                    .filter(|&at| outputs[at].outlives_block == is_kept && outputs[at].bytes <= buffer.bytes);
                let nearest = fitting.min_by_key(|&at| buffer.bytes - outputs[at].bytes);
                let maker = nearest.map(|at| outputs.remove(at).operation).or(last.filter(|_| is_kept));
                tensors::made(buffer, maker.map_or(Maker::Burn, Maker::Operation));
            }
        });
    }
}
