//! What is in scope at an instruction: its functions, their variables, and its source line.

use gimli::constants as dw;

use super::locations::{Context, Location};
use super::{Debug, Die, Id, is_users_file};
use crate::memory::Memory;
use crate::threads::Frame;

const DEEPEST: usize = 256;

pub struct Variable {
    pub function: String,
    pub is_users: bool,
    pub name: String,
    pub type_id: Id,
    pub location: Location,
}

pub type Line = (String, u32);

impl Debug {
    fn contains(&self, die: &Die, address: u64) -> bool {
        let ranges =
            self.loaded(die.id.unit).and_then(|loaded| self.dwarf.die_ranges(&loaded.unit, &die.entry).ok());
        ranges.is_some_and(|mut ranges| {
            std::iter::from_fn(|| ranges.next().ok()?)
                .any(|range| range.begin != 0 && (range.begin..range.end).contains(&address))
        })
    }

    fn unit_of_code(&self, address: u64) -> Option<usize> {
        covering(&self.code, address)
    }

    fn function_at(&mut self, unit: usize, address: u64) -> Option<usize> {
        if self.load(unit)?.code.is_none() {
            let (loaded, mut code) = (self.loaded(unit)?, Vec::new());
            for &offset in &loaded.functions {
                let entry = loaded.unit.entry(gimli::UnitOffset(offset));
                let Ok(mut ranges) = entry.and_then(|entry| self.dwarf.die_ranges(&loaded.unit, &entry))
                else {
                    continue;
                };
                let ranges = std::iter::from_fn(|| ranges.next().ok()?).filter(|range| range.begin != 0);
                code.extend(ranges.map(|range| (range.begin..range.end, offset)));
            }
            code.sort_by_key(|(range, _)| range.start);
            self.load(unit)?.code = Some(code);
        }
        covering(self.loaded(unit)?.code.as_ref()?, address)
    }

    /// The function, the inlined calls and the blocks around an instruction, outermost first, each with its children.
    fn scopes(&mut self, address: u64) -> Option<Vec<(Die, Vec<Die>)>> {
        let unit = self.unit_of_code(address)?;
        let mut next = self.function_at(unit, address).and_then(|offset| self.die(Id { unit, offset }));
        let mut scopes = Vec::new();
        while let Some(scope) = next.filter(|_| scopes.len() < DEEPEST) {
            let mut children = self.children(&scope);
            let is_around = |child: &Die| {
                matches!(child.tag(), dw::DW_TAG_lexical_block | dw::DW_TAG_inlined_subroutine)
                    && self.contains(child, address)
            };
            next = children.iter().position(is_around).map(|at| children.remove(at));
            scopes.push((scope, children));
        }
        Some(scopes)
    }

    /// A frame's variables, outermost first. `address` is in the file, which was loaded at `bias`.
    pub fn variables(
        &mut self,
        address: usize,
        bias: usize,
        frame: &Frame,
        memory: &mut Memory,
    ) -> Vec<Variable> {
        let scopes = self.scopes(address as u64).unwrap_or_default();
        let mut context = Context { address: address as u64, bias, frame, base: None, memory };
        context.base = scopes
            .first()
            .and_then(|(function, _)| self.locate(function, dw::DW_AT_frame_base, &mut context))
            .and_then(Location::into_base);
        let (mut variables, mut function, mut is_users) = (Vec::new(), String::new(), false);
        for (scope, children) in scopes {
            if scope.tag() != dw::DW_TAG_lexical_block {
                let origin = self.origin(scope);
                let mut path = self.containers(origin.id);
                if path.first().is_some_and(|top| top == "vramtrace") {
                    break;
                }
                path.extend(self.name(&origin));
                function = crate::roots::plain_name(&path.join("::"));
                is_users =
                    self.file_of(&origin, dw::DW_AT_decl_file).is_some_and(|file| is_users_file(&file));
            }
            let is_variable =
                |child: &Die| matches!(child.tag(), dw::DW_TAG_variable | dw::DW_TAG_formal_parameter);
            for child in children.into_iter().filter(is_variable) {
                let Some(location) = self.locate(&child, dw::DW_AT_location, &mut context) else { continue };
                let origin = self.origin(child);
                if let (Some(name), Some(type_die)) =
                    (self.name(&origin), self.follow(&origin, dw::DW_AT_type))
                {
                    variables.push(Variable {
                        function: function.clone(),
                        is_users,
                        name,
                        type_id: type_die.id,
                        location,
                    });
                }
            }
        }
        variables
    }

    /// The type of the static at an address in the file.
    pub fn type_of_static(&mut self, address: usize) -> Option<Id> {
        // Its location is this one operation. Searching for that is far quicker than reading every unit.
        let wanted = [&[9, dw::DW_OP_addr.0][..], &address.to_le_bytes()].concat();
        let start = self.section.as_ptr();
        // SAFETY: both are live slices, with their lengths.
        let found =
            unsafe { libc::memmem(start.cast(), self.section.len(), wanted.as_ptr().cast(), wanted.len()) };
        let place =
            self.unit_at((found as usize).checked_sub(start as usize).filter(|_| !found.is_null())?)?;
        let variables = &self.load(place.unit)?.variables;
        let offset = *variables[..variables.partition_point(|&offset| offset < place.offset)].last()?;
        let variable = self.die(Id { offset, ..place })?;
        let variable = if variable.has(dw::DW_AT_type) { variable } else { self.origin(variable) };
        Some(self.follow(&variable, dw::DW_AT_type)?.id)
    }

    /// The user's lines that an instruction was made from, outermost first, each with the inlined call that it is in.
    pub fn users_lines(&mut self, address: usize) -> Vec<(Id, Line)> {
        let mut lines = self.lines(address as u64).unwrap_or_default();
        lines.retain(|(_, (file, line))| *line != 0 && is_users_file(file));
        lines
    }

    fn lines(&mut self, address: u64) -> Option<Vec<(Id, Line)>> {
        let unit = self.unit_of_code(address)?;
        let mut calls = self.scopes(address)?;
        calls.retain(|(scope, _)| scope.tag() != dw::DW_TAG_lexical_block);
        let called_at = |call: &Die| {
            Some((self.file_of(call, dw::DW_AT_call_file)?, call.number(dw::DW_AT_call_line)? as u32))
        };
        let mut lines: Vec<_> =
            calls.windows(2).filter_map(|pair| Some((pair[0].0.id, called_at(&pair[1].0)?))).collect();
        let loaded = self.load(unit)?;
        let rows = loaded.rows.get_or_insert_with(|| rows_of(&loaded.unit).unwrap_or_default());
        let &(_, file, line) = rows[..rows.partition_point(|row| row.0 <= address)].last()?;
        // With only line tables, a function that has nothing inlined may have no entry.
        let innermost = calls.last().map_or(Id { unit, offset: 0 }, |(call, _)| call.id);
        lines.push((innermost, (self.path(&self.loaded(unit)?.unit, file)?, line)));
        Some(lines)
    }
}

/// `code` is in order.
fn covering(code: &[(std::ops::Range<u64>, usize)], address: u64) -> Option<usize> {
    let before = &code[..code.partition_point(|(range, _)| range.start <= address)];
    before.last().filter(|(range, _)| range.contains(&address)).map(|&(_, owner)| owner)
}

fn rows_of(unit: &super::Unit) -> Option<Vec<(u64, u64, u32)>> {
    let (mut program, mut rows) = (unit.line_program.clone()?.rows(), Vec::new());
    while let Ok(Some((_, row))) = program.next_row() {
        if !row.end_sequence() {
            rows.push((row.address(), row.file_index(), row.line().map_or(0, |line| line.get() as u32)));
        }
    }
    rows.sort_by_key(|row| row.0);
    Some(rows)
}
