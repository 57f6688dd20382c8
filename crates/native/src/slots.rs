//! The source lines that use a place in a frame, for programs that have line tables but no variables.
//!
//! They are the lines of the instructions that name the place, as an offset from `rsp` or `rbp`.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::dwarf::Line;
use crate::module::{ModuleId, Modules};

/// A word may lie so far into a value that the code names only by its start.
const LARGEST_VALUE: isize = 512;
/// A collection's pointer lies this near its start.
const COLLECTION_HEAD: isize = 8;
/// The most code between an argument and its call.
const ARGUMENT_BYTES: usize = 24;
const MOST_USES: usize = 32;
/// `lea`, and the moves of words and of vectors.
const LEA: u8 = 0x8d;
const MOVES: [u8; 9] = [0x89, 0x8b, 0xc7, 0x10, 0x11, 0x28, 0x29, 0x6f, 0x7f];

#[derive(Clone, Copy)]
pub struct Slot {
    /// An instruction of the frame's function.
    pub code: (ModuleId, usize),
    pub from_sp: isize,
    pub from_bp: Option<isize>,
}

/// By whether the offset is from `rbp`, and the offset: each instruction's address, and whether it is a `lea`.
type Uses = BTreeMap<(bool, isize), Vec<(usize, bool)>>;

#[derive(Default)]
pub struct Slots {
    uses: FxHashMap<(ModuleId, usize), Uses>,
}

impl Slots {
    /// In the order of the source, so the first is where the value was made. With `is_wide`, a word that has uses of
    /// its own also has those of a collection that it may lie in.
    pub fn lines(&mut self, slot: Slot, is_wide: bool, modules: &mut Modules) -> Vec<Line> {
        let module = &mut modules.list[slot.code.0];
        let uses = self.uses.entry(slot.code).or_insert_with(|| {
            let function = module.function_at(slot.code.1);
            function
                .and_then(|function| Some(uses_in(module.code_of(&function)?, function.address)))
                .unwrap_or_default()
        });
        // The word's own uses, and those of the value that it lies in, whose address is taken for a call.
        let nearest = |is_from_bp, offset: isize| {
            let mut below =
                uses.range((is_from_bp, offset.saturating_sub(LARGEST_VALUE))..=(is_from_bp, offset)).rev();
            let value = below.find(|(_, found)| found.iter().any(|&(_, is_lea)| is_lea));
            let (own, value) =
                (uses.get(&(is_from_bp, offset)), value.map(|(&(_, start), found)| (offset - start, found)));
            let value = value.filter(|&(distance, _)| {
                own.is_none() || is_wide && (1..=COLLECTION_HEAD).contains(&distance)
            });
            let distance = own.map(|_| 0).or(value.map(|(distance, _)| distance))?;
            Some((
                distance,
                own.into_iter().chain(value.map(|(_, found)| found)).flatten().copied().collect::<Vec<_>>(),
            ))
        };
        let found = [nearest(false, slot.from_sp), slot.from_bp.and_then(|offset| nearest(true, offset))];
        let found = found.into_iter().flatten().min_by_key(|&(distance, _)| distance).unwrap_or_default().1;
        let mut uses: Vec<_> =
            found.iter().take(MOST_USES).map(|&(address, _)| module.debug().users_lines(address)).collect();
        uses.retain(|lines| !lines.is_empty());
        // The variable is one of the innermost function that every use is in.
        let is_shared = |depth: &usize| {
            uses.iter().all(|it| it.get(*depth).is_some_and(|(call, _)| *call == uses[0][*depth].0))
        };
        let depth = (1..uses.first().map_or(0, Vec::len)).take_while(is_shared).last().unwrap_or(0);
        let mut lines: Vec<_> = uses.iter().map(|lines| lines[depth].1.clone()).collect();
        lines.sort();
        lines.dedup();
        lines
    }
}

/// Instructions are not decoded in full. Bytes that only look like one can cost a wrong line.
fn uses_in(code: &[u8], start: usize) -> Uses {
    let mut uses = Uses::new();
    for (at, &opcode) in
        code.iter().enumerate().filter(|&(_, opcode)| *opcode == LEA || MOVES.contains(opcode))
    {
        let (mode, is_from_bp, rest) = match code[at + 1..] {
            [mode, 0x24, ref rest @ ..] if mode & 7 == 4 => (mode >> 6, false, rest),
            [mode, ref rest @ ..] if mode & 7 == 5 => (mode >> 6, true, rest),
            _ => continue,
        };
        // With the last bit of a REX prefix set, the register is r12 or r13.
        let is_other_register = code[..at].last().is_some_and(|prefix| prefix & 0xf1 == 0x41);
        let offset = match mode {
            0 if !is_from_bp => Some(0),
            1 => rest.first().map(|&byte| byte as i8 as isize),
            2 => rest.first_chunk().map(|&bytes| i32::from_le_bytes(bytes) as isize),
            _ => None,
        };
        if let Some(offset) = offset.filter(|_| !is_other_register) {
            // An address is taken for the call that follows, and often has the line of whatever came before.
            let is_call = |bytes: &[u8]| matches!(bytes, [0xe8, _] | [0xff, 0x15]);
            let operands = (1 + usize::from(!is_from_bp)) + if mode == 2 { 4 } else { mode as usize };
            let call = code.windows(2).skip(at + 1 + operands).take(ARGUMENT_BYTES).position(is_call);
            let user = call.filter(|_| opcode == LEA).map_or(at, |distance| at + 1 + operands + distance);
            uses.entry((is_from_bp, offset)).or_default().push((start + user, opcode == LEA));
        }
    }
    uses
}
