//! Gives a capture's frames their names and source lines, so that it needs no other file.

use std::collections::BTreeMap;
use std::path::Path;

use rustc_hash::FxHashMap;

use super::capture::{Call, Capture, ModuleId, Place};
use super::source::Source;
use crate::stack::symbols;

/// Fills in symbols, source lines and loops from this machine's files, unless that was done before.
pub fn resolve(capture: &mut Capture) {
    resolve_except(capture, |_| false);
}

/// Resolves one process's captures again and again. Symbols are slow to find, so it seeks each frame's once.
#[derive(Default)]
pub struct Resolver {
    /// A frame that has no symbol is here too, with no calls.
    known: FxHashMap<Place, Vec<Call>>,
}

impl Resolver {
    pub fn resolve(&mut self, capture: &mut Capture) {
        for frame in capture.frames.iter_mut().filter(|frame| frame.calls.is_empty()) {
            frame.calls = self.known.get(&frame.place).cloned().unwrap_or_default();
        }
        resolve_except(capture, |place| self.known.contains_key(place));
        for frame in capture.frames.iter().filter(|frame| matches!(frame.place, Place::Native { .. })) {
            self.known.entry(frame.place).or_insert_with(|| frame.calls.clone());
        }
    }
}

fn resolve_except(capture: &mut Capture, is_known: impl Fn(&Place) -> bool) {
    if !capture.process.resolved {
        name_native_frames(capture, is_known);
        read_sources(capture, |_| true);
        capture.process.resolved = true;
    }
}

fn name_native_frames(capture: &mut Capture, is_known: impl Fn(&Place) -> bool) {
    let mut unnamed = BTreeMap::<ModuleId, (Vec<usize>, Vec<u64>)>::new();
    let frames = capture.frames.iter().enumerate();
    for (index, frame) in frames.filter(|(_, frame)| frame.calls.is_empty() && !is_known(&frame.place)) {
        if let Place::Native { module, offset } = frame.place {
            let (indices, offsets) = unnamed.entry(module).or_default();
            indices.push(index);
            offsets.push(offset);
        }
    }
    for (module, (indices, offsets)) in unnamed {
        let named = symbols::resolve(&capture.modules[module.0 as usize], &offsets);
        for (index, symbols) in indices.into_iter().zip(named) {
            let calls = symbols.into_iter().map(|symbol| Call {
                function: symbol.function,
                file: symbol.file,
                line: symbol.line,
                ..Call::default()
            });
            capture.frames[index].calls = calls.collect();
        }
    }
}

/// Fills in source lines and loops, from those files that `may_read` allows.
pub fn read_sources(capture: &mut Capture, may_read: impl Fn(&str) -> bool) {
    let directory = Path::new(&capture.process.directory);
    let mut sources = FxHashMap::<String, Option<Source>>::default();
    for call in capture.frames.iter_mut().flat_map(|frame| &mut frame.calls) {
        let (Some(file), Some(line), None) = (&call.file, call.line, &call.source) else { continue };
        if !may_read(file) {
            continue;
        }
        let source = sources.entry(file.clone()).or_insert_with(|| Source::read(&directory.join(file)));
        if let Some(source) = source {
            call.source = source.text(line);
            call.loops = source.loops_around(line);
        }
    }
}
