//! How to get from a frame to its caller's, read from the module's `.eh_frame`.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EndianSlice, LittleEndian, Operation, RegisterRule,
    UnwindContext, UnwindExpression, UnwindSection, UnwindTableRow, X86_64,
};

use crate::stack::native::loaded::LoadedObject;

#[derive(Clone, Copy)]
pub(super) enum Rule {
    /// The return address lies just under the caller's stack pointer.
    Call { caller_sp: CallerSp, caller_bp: CallerBp },
    /// The kernel's frame under a signal handler: a `ucontext_t`.
    Signal,
    /// The thread's first frame, or the interpreter's.
    Last,
    /// Code with no call-frame information, such as generated code.
    Missing,
    /// It needs a register that we do not follow.
    Unsupported,
}

/// Each holds an offset from the register that it names.
#[derive(Clone, Copy)]
pub(super) enum CallerSp {
    FromSp(i32),
    FromBp(i32),
    /// The caller's stack pointer is stored at this offset from `rbp`. GCC does that in a function that
    /// realigns a stack of variable size.
    StoredByBp(i32),
}

#[derive(Clone, Copy)]
pub(super) enum CallerBp {
    Unchanged,
    StoredByCallerSp(i32),
    StoredByBp(i32),
}

type Frames<'a> = EhFrame<EndianSlice<'a, LittleEndian>>;

impl Rule {
    pub const FRAME_POINTER: (CallerSp, CallerBp) = (CallerSp::FromBp(16), CallerBp::StoredByBp(0));

    pub fn at(address: usize, eval_loop: Option<usize>, context: &mut UnwindContext<usize>) -> Self {
        LoadedObject::containing(address)
            .and_then(|object| Self::read(&object, address as u64, eval_loop, context))
            .unwrap_or(Self::Missing)
    }

    fn read(
        object: &LoadedObject,
        address: u64,
        eval_loop: Option<usize>,
        context: &mut UnwindContext<usize>,
    ) -> Option<Self> {
        let index = object.contents(libc::PT_GNU_EH_FRAME).next()?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(index.as_ptr() as u64);
        let index = EhFrameHdr::new(index, LittleEndian).parse(&bases, 8).ok()?;
        let start = index.eh_frame_ptr().direct().ok()?;
        let frames = EhFrame::new(object.segment_from(start as usize)?, LittleEndian);
        let bases = bases.set_eh_frame(start);

        let function =
            index.table()?.fde_for_address(&frames, &bases, address, EhFrame::cie_from_offset).ok()?;
        if function.is_signal_trampoline() {
            return Some(Self::Signal);
        }
        if eval_loop == Some(function.initial_address() as usize) {
            return Some(Self::Last);
        }
        let row = function.unwind_info_for_address(&frames, &bases, context, address);
        Some(row.ok().and_then(|row| Self::translate(row, &frames)).unwrap_or(Self::Unsupported))
    }

    fn translate(row: &UnwindTableRow<usize>, frames: &Frames<'_>) -> Option<Self> {
        match row.register(X86_64::RA) {
            None | Some(RegisterRule::Undefined) => return Some(Self::Last),
            Some(RegisterRule::Offset(-8)) => {}
            Some(_) => return None,
        }
        let caller_sp = match *row.cfa() {
            CfaRule::RegisterAndOffset { register: X86_64::RSP, offset } => {
                CallerSp::FromSp(offset.try_into().ok()?)
            }
            CfaRule::RegisterAndOffset { register: X86_64::RBP, offset } => {
                CallerSp::FromBp(offset.try_into().ok()?)
            }
            CfaRule::RegisterAndOffset { .. } => return None,
            CfaRule::Expression(expression) => match offset_from_bp(expression, frames)? {
                (offset, true) => CallerSp::StoredByBp(offset),
                (offset, false) => CallerSp::FromBp(offset),
            },
        };
        let caller_bp = match row.register(X86_64::RBP) {
            None | Some(RegisterRule::Undefined | RegisterRule::SameValue) => CallerBp::Unchanged,
            Some(RegisterRule::Offset(offset)) => CallerBp::StoredByCallerSp(offset.try_into().ok()?),
            Some(RegisterRule::Expression(expression)) => match offset_from_bp(expression, frames)? {
                (offset, false) => CallerBp::StoredByBp(offset),
                (_, true) => return None,
            },
            Some(_) => return None,
        };
        Some(Self::Call { caller_sp, caller_bp })
    }
}

/// Recognises `rbp + offset`, and says whether the expression goes on to load from there.
fn offset_from_bp(expression: UnwindExpression<usize>, frames: &Frames<'_>) -> Option<(i32, bool)> {
    let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
    let mut operations = expression.get(frames).ok()?.operations(encoding);
    let mut next = || operations.next().ok();
    let Operation::RegisterOffset { register: X86_64::RBP, offset, .. } = next()?? else { return None };
    let loads = match next()? {
        None => false,
        Some(Operation::Deref { size: 8, .. }) if next()?.is_none() => true,
        Some(_) => return None,
    };
    Some((offset.try_into().ok()?, loads))
}
