//! `cublasSgemm`. Its operands are always checked for races, and small products are really computed.

use std::sync::atomic::Ordering::Relaxed;

use super::{EXECUTION_FAILED, Handle, INVALID_VALUE};
use crate::driver::{Raw, Touch};
use crate::{Result, runtime};

/// A product is computed only if it takes at most this many multiplications.
const SMALL: usize = 64 * 64 * 64;
const SCALARS_ON_DEVICE: i32 = 1;

/// A batch of column-major matrices.
#[derive(Clone, Copy)]
struct Operand {
    address: Raw,
    rows: usize,
    columns: usize,
    leading: usize,
    stride: usize,
    transposed: bool,
}

impl Operand {
    /// `shape` is the shape after any transposition.
    fn new(address: Raw, operation: i32, shape: (i32, i32), leading: i32, stride: i64) -> Result<Self> {
        let (rows, columns) = if operation == 0 { shape } else { (shape.1, shape.0) };
        if rows < 0 || columns < 0 || leading < rows.max(1) || stride < 0 {
            return Err(INVALID_VALUE);
        }
        let [rows, columns, leading] = [rows, columns, leading].map(|size| size as usize);
        Ok(Self { address, rows, columns, leading, stride: stride as usize, transposed: operation != 0 })
    }

    /// Elements from the first to the last.
    fn span(&self, batches: usize) -> usize {
        if self.rows * self.columns * batches == 0 {
            return 0;
        }
        (batches - 1) * self.stride + (self.columns - 1) * self.leading + self.rows
    }

    fn element(&self, batch: usize, row: usize, column: usize) -> *mut f32 {
        let (row, column) = if self.transposed { (column, row) } else { (row, column) };
        (self.address + 4 * (batch * self.stride + column * self.leading + row)) as *mut f32
    }
}

#[derive(Clone, Copy)]
struct Product {
    operands: [Operand; 3],
    depth: usize,
    batches: usize,
    alpha: f32,
    beta: f32,
}

extern "C" fn multiply(&Product { operands: [a, b, c], depth, batches, alpha, beta }: &Product) {
    for (batch, column) in (0..batches).flat_map(|batch| (0..c.columns).map(move |column| (batch, column))) {
        // SAFETY: the driver has found every operand's span to be mapped.
        unsafe {
            let target = |row| c.element(batch, row, column);
            (0..c.rows).for_each(|row| *target(row) = if beta == 0.0 { 0.0 } else { beta * *target(row) });
            for inner in 0..depth {
                let factor = alpha * *b.element(batch, inner, column);
                if factor != 0.0 {
                    (0..c.rows).for_each(|row| *target(row) += factor * *a.element(batch, row, inner));
                }
            }
        }
    }
}

fn submit(
    handle: &Handle,
    operands: [Operand; 3],
    depth: i32,
    batches: i32,
    scalars: [*const f32; 2],
) -> Result {
    let (depth, batches) = (depth as usize, usize::try_from(batches).map_err(|_| INVALID_VALUE)?);
    let multiplications = (operands[2].rows * operands[2].columns).saturating_mul(depth.max(1) * batches);
    let computes = multiplications <= SMALL && handle.pointer_mode.load(Relaxed) != SCALARS_ON_DEVICE;
    // SAFETY: in host pointer mode the caller passes both scalars in its own memory.
    let [alpha, beta] = scalars.map(|scalar| if computes { unsafe { *scalar } } else { 0.0 });
    let footprint = [0, 1, 2].map(|index| {
        let Operand { address, rows, columns, .. } = operands[index];
        let span = operands[index].span(batches);
        // The gaps in a strided result may be another stream's, so they are not claimed as written.
        Touch { address, bytes: 4 * span, writes: index == 2 && span == rows * columns * batches }
    });
    let product = Product { operands, depth, batches, alpha, beta };
    let run = computes.then_some(multiply as extern "C" fn(&Product));
    runtime::in_context(false)
        .and_then(|driver| {
            driver.routine(handle.stream.load(Relaxed), c"cublasSgemm", &footprint, run, product)
        })
        .map_err(|_| EXECUTION_FAILED)
}

export! {
    fn cublasSgemm_v2(
        handle: &Handle, operation_a: i32, operation_b: i32, m: i32, n: i32, k: i32, alpha: *const f32,
        a: Raw, leading_a: i32, b: Raw, leading_b: i32, beta: *const f32, c: Raw, leading_c: i32,
    ) {
        let a = Operand::new(a, operation_a, (m, k), leading_a, 0)?;
        let b = Operand::new(b, operation_b, (k, n), leading_b, 0)?;
        submit(handle, [a, b, Operand::new(c, 0, (m, n), leading_c, 0)?], k, 1, [alpha, beta])
    }
    fn cublasSgemmStridedBatched(
        handle: &Handle, operation_a: i32, operation_b: i32, m: i32, n: i32, k: i32, alpha: *const f32,
        a: Raw, leading_a: i32, stride_a: i64, b: Raw, leading_b: i32, stride_b: i64, beta: *const f32,
        c: Raw, leading_c: i32, stride_c: i64, batches: i32,
    ) {
        let a = Operand::new(a, operation_a, (m, k), leading_a, stride_a)?;
        let b = Operand::new(b, operation_b, (k, n), leading_b, stride_b)?;
        submit(handle, [a, b, Operand::new(c, 0, (m, n), leading_c, stride_c)?], k, batches, [alpha, beta])
    }
}
