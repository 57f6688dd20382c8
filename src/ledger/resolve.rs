//! Gives a capture's frames their names and source lines, so that it needs no other file.

use std::collections::BTreeMap;
use std::path::Path;

use rustc_hash::FxHashMap;

use super::capture::{Call, Capture, ModuleId, Place};
use super::source::Source;
use crate::stack::symbols;

/// Fills in symbols, source lines and loops from this machine's files, unless that was done before.
pub fn resolve(capture: &mut Capture) {
    if !capture.process.resolved {
        name_native_frames(capture);
        read_sources(capture);
        capture.process.resolved = true;
    }
}

fn name_native_frames(capture: &mut Capture) {
    let mut unnamed = BTreeMap::<ModuleId, (Vec<usize>, Vec<u64>)>::new();
    for (index, frame) in capture.frames.iter().enumerate().filter(|(_, frame)| frame.calls.is_empty()) {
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

fn read_sources(capture: &mut Capture) {
    let directory = Path::new(&capture.process.directory);
    let mut sources = FxHashMap::<String, Option<Source>>::default();
    for call in capture.frames.iter_mut().flat_map(|frame| &mut frame.calls) {
        let (Some(file), Some(line), None) = (&call.file, call.line, &call.source) else { continue };
        let source = sources.entry(file.clone()).or_insert_with(|| Source::read(&directory.join(file)));
        if let Some(source) = source {
            call.source = source.text(line);
            call.loops = source.loops_around(line);
        }
    }
}
