//! The loops and branches around an instruction, from its code object's jumps.
//!
//! This needs no source text, so it is as right for a notebook, a comprehension or an edited file as for any other.

use std::ops::{Range, RangeInclusive};

/// What one version of CPython's opcodes do. `scripts/python-layouts --opcodes` generates the values.
pub(super) struct Opcodes {
    pub minor_version: u32,
    /// By opcode: `f`, `b` or `a` for a conditional jump forward, back or to an absolute place, and the capital for
    /// one that is always taken; `N` for a jump back that ends no pass, as in `await`; `r` for an instruction that
    /// leaves the code; `x` for `EXTENDED_ARG`; `?` for one that hides another; `.` for any other.
    pub flows: [u8; 256],
    /// By opcode: the number of its cache entries, counted on from the digit 0.
    pub caches: [u8; 256],
}

/// Places are counted in code units, of two bytes each.
struct Instruction {
    place: usize,
    goes_on: bool,
    jump: Option<usize>,
    ends_pass: bool,
}

pub(super) struct Around {
    /// Outermost first. Each runs from its head to its last jump back.
    pub loops: Vec<RangeInclusive<usize>>,
    /// The later code that the same pass cannot reach, as the `else` of an `if`.
    pub skips: Vec<Range<usize>>,
}

const MOST_SKIPS: usize = 8;

/// `None` if a debugger or the JIT has replaced instructions.
pub(super) fn around(opcodes: &Opcodes, code: &[[u8; 2]], place: usize) -> Option<Around> {
    let all = decode(opcodes, code)?;
    let index_of = |place| all.partition_point(|it| it.place <= place).saturating_sub(1);
    let reached_from = |start: usize| {
        let mut reached = vec![false; all.len() + 1];
        reached[start] = true;
        for (index, instruction) in all.iter().enumerate().skip(start) {
            if reached[index] {
                reached[index + 1] |= instruction.goes_on;
                instruction
                    .jump
                    .filter(|&to| to > instruction.place)
                    .inspect(|&to| reached[index_of(to)] = true);
            }
        }
        reached
    };
    // Exception handlers are left out. From 3.12 they lie at the end, and their jumps back are no loops.
    let (usual, onward) = (reached_from(0), reached_from(index_of(place)));
    let jumps_back = |reached: &[bool]| -> Vec<(&Instruction, usize)> {
        let all = all.iter().zip(reached).filter(|&(_, &is_reached)| is_reached);
        all.filter_map(|(it, _)| Some((it, it.jump.filter(|&to| to <= it.place)?))).collect()
    };
    let is_handler = !usual[index_of(place)];
    let rejoins = jumps_back(&onward).into_iter().map(|(_, to)| to).find(|&to| usual[index_of(to)]);
    let inside = if is_handler { rejoins.unwrap_or(place) } else { all.get(index_of(place))?.place };

    let passes = jumps_back(&usual).into_iter().filter(|(it, _)| it.ends_pass);
    let mut loops = merged(passes.map(|(it, head)| head..=it.place).collect());
    loops.retain(|range| range.contains(&inside));

    let end = loops.last().map_or(usize::MAX, |range| *range.end());
    let mut skips: Vec<Range<usize>> = Vec::new();
    for index in (index_of(place)..all.len()).filter(|&at| usual[at] && !onward[at] && all[at].place <= end) {
        let range = all[index].place..all.get(index + 1).map_or(code.len(), |next| next.place);
        match skips.last_mut() {
            Some(last) if last.end == range.start => last.end = range.end,
            _ => skips.push(range),
        }
    }
    skips.truncate(MOST_SKIPS);
    Some(Around { loops, skips })
}

/// A loop has a jump back for each `continue`, and in a `while` they need not go to the same place.
fn merged(mut ranges: Vec<RangeInclusive<usize>>) -> Vec<RangeInclusive<usize>> {
    ranges.sort_unstable_by_key(|range| (*range.start(), std::cmp::Reverse(*range.end())));
    let mut loops: Vec<RangeInclusive<usize>> = Vec::new();
    for range in ranges {
        let is_same = |known: &&mut RangeInclusive<usize>| {
            known.start() == range.start() || known.contains(range.start()) && known.end() < range.end()
        };
        match loops.iter_mut().rfind(is_same) {
            Some(known) => *known = *known.start()..=*known.end().max(range.end()),
            None => loops.push(range),
        }
    }
    loops
}

fn decode(opcodes: &Opcodes, code: &[[u8; 2]]) -> Option<Vec<Instruction>> {
    let (mut all, mut place, mut extended) = (Vec::new(), 0, 0usize);
    while let Some(&[opcode, low]) = code.get(place) {
        let flow = opcodes.flows[usize::from(opcode)];
        let argument = extended << 8 | usize::from(low);
        let next = place + 1 + usize::from(opcodes.caches[usize::from(opcode)] - b'0');
        let jump = match flow {
            b'?' => return None,
            b'f' | b'F' => Some(next.checked_add(argument)?),
            b'b' | b'B' | b'N' => Some(next.checked_sub(argument)?),
            b'a' | b'A' => Some(argument),
            _ => None,
        };
        let goes_on = flow != b'r' && !flow.is_ascii_uppercase();
        all.push(Instruction { place, goes_on, jump, ends_pass: flow != b'N' });
        (place, extended) = (next, if flow == b'x' { argument } else { 0 });
    }
    Some(all)
}
