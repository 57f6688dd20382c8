//! The frames of the threads that stand still: the one that asked for the picture, and those that are blocked.
//!
//! No thread is stopped and no signal is sent. The kernel tells where a blocked thread is.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, LittleEndian, RegisterRule, UnwindContext, UnwindSection,
};

use crate::maps::Maps;
use crate::memory::Memory;
use crate::module::{Module, ModuleId, Modules};

/// DWARF's numbers for x86-64.
pub const BP: usize = 6;
pub const SP: usize = 7;
const PC: usize = 16;
const CALLEE_SAVED: [usize; 6] = [3, BP, 12, 13, 14, 15];

const MOST_FRAMES: usize = 1024;
const MOST_THREADS: usize = 512;

/// Those that are known in one frame.
#[derive(Clone, Copy, Default)]
pub struct Registers {
    values: [Option<usize>; PC + 1],
    /// The thread's own variables lie just below this.
    pub(crate) thread_pointer: usize,
}

impl Registers {
    /// The calling frame's. `None` on other processors than x86-64.
    #[inline(always)]
    pub fn here() -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        {
            let mut saved = [0usize; 9];
            // SAFETY: it reads registers and the thread's own pointer, and writes only to `saved`.
            unsafe {
                std::arch::asm!(
                    "mov [rdi], rbx", "mov [rdi + 8], rbp", "mov [rdi + 16], r12", "mov [rdi + 24], r13",
                    "mov [rdi + 32], r14", "mov [rdi + 40], r15", "mov [rdi + 48], rsp",
                    "lea rax, [rip]", "mov [rdi + 56], rax", "mov rax, fs:[0]", "mov [rdi + 64], rax",
                    in("rdi") saved.as_mut_ptr(),
                    out("rax") _,
                    options(nostack, preserves_flags),
                );
            }
            let mut registers = Self { thread_pointer: saved[8], ..Self::default() };
            for (number, value) in CALLEE_SAVED.into_iter().chain([SP, PC]).zip(saved) {
                registers.values[number] = Some(value);
            }
            Some(registers)
        }
        #[cfg(not(target_arch = "x86_64"))]
        None
    }

    pub(crate) fn get(&self, number: usize) -> Option<usize> {
        *self.values.get(number)?
    }

    pub(crate) fn callee_saved(&self) -> impl Iterator<Item = usize> {
        CALLEE_SAVED.into_iter().filter_map(|number| self.get(number))
    }
}

pub struct Frame {
    /// With an address in its file that lies in the instruction that is running.
    pub code: Option<(ModuleId, usize)>,
    pub registers: Registers,
    /// From its stack pointer to its caller's.
    pub stack: Range<usize>,
}

/// Each thread's frames, outermost first, and whether that is all of the program's threads.
pub fn frames(
    own: &Registers,
    maps: &Maps,
    modules: &mut Modules,
    memory: &mut Memory,
) -> (Vec<Vec<Frame>>, bool) {
    let own_stack = own.get(SP).and_then(|sp| maps.at(sp)).map_or(0..0, |mapping| mapping.range.clone());
    let tasks = std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten().map(|task| task.path());
    let is_ours = |task: &std::path::Path| {
        std::fs::read(task.join("comm")).is_ok_and(|name| name.starts_with(b"vramtrace"))
    };
    let tasks: Vec<_> = tasks.filter(|task| !is_ours(task)).collect();
    let others = tasks.iter().take(MOST_THREADS).filter_map(|task| blocked(task));
    let others = others.filter(|other| other.get(SP).is_some_and(|sp| !own_stack.contains(&sp)));
    let (starts, mut context) = ([*own].into_iter().chain(others), Box::new(UnwindContext::new()));
    let threads: Vec<_> = starts.map(|start| unwind(start, maps, modules, memory, &mut context)).collect();
    let is_all = threads.len() >= tasks.len();
    (threads, is_all)
}

fn blocked(task: &std::path::Path) -> Option<Registers> {
    // It ends with the stack pointer and the instruction's address, or else it is "running".
    let call = std::fs::read_to_string(task.join("syscall")).ok()?;
    let mut words = call.split_whitespace().rev();
    let mut registers = Registers::default();
    for number in [PC, SP] {
        registers.values[number] = Some(usize::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok()?);
    }
    Some(registers)
}

fn unwind(
    mut registers: Registers,
    maps: &Maps,
    modules: &mut Modules,
    memory: &mut Memory,
    context: &mut UnwindContext<usize>,
) -> Vec<Frame> {
    let mut frames = Vec::new();
    while let (Some(pc), Some(sp), true) = (registers.get(PC), registers.get(SP), frames.len() < MOST_FRAMES)
    {
        let Some(end) = maps.at(sp).map(|stack| stack.range.end) else { break };
        let code = modules.at(pc, maps).map(|id| (id, (pc - 1).wrapping_sub(modules.list[id].bias)));
        let caller =
            code.and_then(|(id, address)| caller(&modules.list[id], address, &registers, memory, context));
        let top = caller.and_then(|caller| caller.get(SP)).filter(|&top| top > sp && top <= end);
        let (Some(caller), Some(top)) = (caller, top) else {
            // The rest is still scanned, with no names.
            frames.push(Frame { code: None, registers, stack: sp..end });
            break;
        };
        frames.push(Frame { code, registers, stack: sp..top });
        registers = caller;
    }
    frames.reverse();
    frames
}

fn caller(
    module: &Module,
    address: usize,
    own: &Registers,
    memory: &mut Memory,
    context: &mut UnwindContext<usize>,
) -> Option<Registers> {
    let ((index_at, index), (frames_at, frames)) =
        (module.section(".eh_frame_hdr")?, module.section(".eh_frame")?);
    let bases = BaseAddresses::default().set_eh_frame_hdr(index_at).set_eh_frame(frames_at);
    let (index, frames) =
        (EhFrameHdr::new(index, LittleEndian).parse(&bases, 8).ok()?, EhFrame::new(frames, LittleEndian));
    let function =
        index.table()?.fde_for_address(&frames, &bases, address as u64, EhFrame::cie_from_offset).ok()?;
    let row = function.unwind_info_for_address(&frames, &bases, context, address as u64).ok()?;
    let CfaRule::RegisterAndOffset { register, offset } = *row.cfa() else { return None };
    let top = own.get(register.0.into())?.wrapping_add_signed(offset as isize);
    let mut caller = Registers::default();
    caller.values[SP] = Some(top);
    for number in CALLEE_SAVED.into_iter().chain([PC]) {
        caller.values[number] = match row.register(gimli::Register(number as u16)) {
            Some(RegisterRule::Offset(offset)) => memory.word(top.wrapping_add_signed(offset as isize)),
            None | Some(RegisterRule::Undefined | RegisterRule::SameValue) if number != PC => own.get(number),
            _ => None,
        };
    }
    Some(caller)
}
