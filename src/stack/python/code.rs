//! The file, function and line of a position in a code object.

use std::borrow::Cow;
use std::ffi::c_int;
use std::slice;

use vramtrace_capture::Flow;

use super::flow;
use super::frames::Position;
use super::interpreter::Interpreter;
use super::layout::{Layout, field};
use super::opcodes::OPCODES;
use crate::stack::store::Loops;

const INSTRUCTION_BYTES: usize = 2;
const MAX_NAME_CHARS: usize = 4096;

pub(super) struct Call<'a> {
    pub file: Cow<'a, str>,
    pub function: Cow<'a, str>,
    pub line: u32,
    /// Tells apart calls on one line. It is the call's columns where Python has them, since the instruction
    /// that makes a call changes when the interpreter specialises it.
    pub span: u32,
    code: usize,
    offset: usize,
}

/// `None` for a frame that Python itself would not show.
///
/// # Safety
/// `at` is the position of one of this thread's frames, which outlives the result.
pub(super) unsafe fn describe<'a>(interpreter: &Interpreter, at: Position) -> Option<Call<'a>> {
    let (layout, code) = (interpreter.layout, at.code);
    // SAFETY: the frame keeps `code` alive, and it is checked to be a code object. The fields read never
    // change, and the functions called only decode its line table.
    unsafe {
        if code == 0 || field::<usize>(code, layout.object_type) != interpreter.code_type {
            return None;
        }
        let offset = match layout.code_instructions {
            Some(start) => at.instruction.checked_sub(code + start)?,
            None => at.instruction * INSTRUCTION_BYTES,
        };
        let first_shown = layout.code_first_traceable.map_or(0, |place| field::<c_int>(code, place) as usize);
        if offset < first_shown * INSTRUCTION_BYTES {
            return None;
        }
        let offset = c_int::try_from(offset).ok()?;
        let (line, span) = match interpreter.location_of {
            Some(location_of) => {
                let [mut line, mut column, mut end_line, mut end_column] = [0; 4];
                location_of(code, offset, &mut line, &mut column, &mut end_line, &mut end_column);
                let bits = |value: c_int| value as u32 & 0xfff;
                (line, bits(end_line.wrapping_sub(line)) << 24 | bits(column) << 12 | bits(end_column))
            }
            None => ((interpreter.line_of)(code, offset), offset as u32),
        };
        Some(Call {
            file: text(layout, field(code, layout.code_file)),
            function: text(layout, field(code, layout.code_name)),
            line: if line < 0 { field::<c_int>(code, layout.code_first_line) } else { line } as u32,
            span,
            code,
            offset: offset as usize,
        })
    }
}

/// # Safety
/// `call` describes one of this thread's frames.
pub(super) unsafe fn loops(interpreter: &Interpreter, call: &Call) -> Option<Loops> {
    /// Where an object of variable size keeps its length. In 3.10 the instructions are in a `bytes`.
    const LENGTH: usize = 16;
    const BYTES_IN_CODE: usize = 48;
    const DATA_IN_BYTES: usize = 32;
    let (layout, code) = (interpreter.layout, call.code);
    let opcodes = OPCODES.iter().find(|opcodes| opcodes.minor_version == layout.minor_version)?;
    // SAFETY: the frame keeps its code alive. Another thread may specialise an instruction as it is copied, which
    // changes neither its length nor its target.
    let units: Vec<[u8; 2]> = unsafe {
        let (start, length) = match layout.code_instructions {
            Some(start) => (code + start, field::<usize>(code, LENGTH)),
            None => {
                let bytes = field::<usize>(code, BYTES_IN_CODE);
                (bytes + DATA_IN_BYTES, field::<usize>(bytes, LENGTH) / INSTRUCTION_BYTES)
            }
        };
        let start = std::ptr::with_exposed_provenance::<u16>(start);
        (0..length).map(|index| start.add(index).read_volatile().to_ne_bytes()).collect()
    };
    let place = call.offset / INSTRUCTION_BYTES;
    let around = flow::around(opcodes, &units, place)?;
    let line_of = |place: usize| {
        let offset = (place * INSTRUCTION_BYTES) as c_int;
        let [mut line, mut column, mut end_line, mut end_column] = [0; 4];
        // SAFETY: these only decode the line table.
        unsafe {
            match interpreter.location_of {
                Some(of) => _ = of(code, offset, &mut line, &mut column, &mut end_line, &mut end_column),
                None => line = (interpreter.line_of)(code, offset),
            }
        }
        u32::try_from(line).ok()
    };
    // A `for` has its line at its head, and a `while` at its jump back.
    let line = |ends: [usize; 2]| ends.into_iter().filter_map(line_of).min().unwrap_or(call.line);
    let lines = around.loops.iter().map(|range| line([*range.start(), *range.end()])).collect();
    let skips = around.skips.iter().map(|range| range.start as u32..range.end as u32).collect();
    Some((lines, Flow { place: place as u32, skips }))
}

/// From 3.11: the columns at which a span begins, and at which it ends if that is on the same line.
pub fn columns_of(span: u32) -> (Option<usize>, Option<usize>) {
    let known = |column: u32| Some(column as usize & 0xfff).filter(|&column| column != 0xfff);
    // Code that stands for a whole module or function has the empty span at the start of a line.
    if span == 0 { (None, None) } else { (known(span >> 12), known(span).filter(|_| span >> 24 == 0)) }
}

/// # Safety
/// `at` is the position of one of this thread's frames.
pub(super) unsafe fn is_import_machinery(interpreter: &Interpreter, at: Position) -> bool {
    const FILE: &str = "<frozen importlib._bootstrap>";
    let layout = interpreter.layout;
    // SAFETY: the frame keeps its code alive, and it is checked to be a code object.
    unsafe {
        if at.code == 0 || field::<usize>(at.code, layout.object_type) != interpreter.code_type {
            return false;
        }
        let file = field(at.code, layout.code_file);
        field::<usize>(file, layout.string_length) == FILE.len() && text(layout, file) == FILE
    }
}

/// # Safety
/// `string` is a Python `str` that outlives the result.
unsafe fn text<'a>(layout: &Layout, string: usize) -> Cow<'a, str> {
    let decode = |point: u32| char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER);
    // SAFETY: a string's state says where its characters are and how wide.
    unsafe {
        let length = field::<usize>(string, layout.string_length).min(MAX_NAME_CHARS);
        let state: u8 = field(string, layout.string_state);
        let (width, is_compact, is_ascii) = (state >> 2 & 7, state & 1 << 5 != 0, state & 1 << 6 != 0);
        let data = match (is_compact, is_ascii) {
            (true, true) => string + layout.string_ascii_data,
            (true, false) => string + layout.string_compact_data,
            (false, _) => field(string, layout.string_data_pointer),
        };
        match width {
            1 if is_ascii => String::from_utf8_lossy(slice::from_raw_parts(data as *const u8, length)),
            1 => (0..length).map(|index| char::from(field::<u8>(data, index))).collect(),
            2 => (0..length).map(|index| decode(field::<u16>(data, index * 2).into())).collect(),
            4 => (0..length).map(|index| decode(field(data, index * 4))).collect(),
            _ => Cow::Borrowed("?"),
        }
    }
}
