//! Gives a capture's frames their names and source lines, so that it needs no other file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::UNIX_EPOCH;

use rustc_hash::FxHashMap;

use super::source::Source;
use crate::stack::symbols;
use vramtrace_capture::{
    AttachMode, Call, Capture, Kind, ModuleId, Place, Process, SourceFile, unreported_pages,
};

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
        name_cells(capture);
        for id in unreported_pages(&capture.origins) {
            capture.origins[id.0 as usize].space.kind = Kind::Direct;
        }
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

/// Fills in source lines and loops: those that were read while the program ran, and the rest from the files that
/// `may_read` allows. A file that has been written since recording began is not quoted.
pub fn read_sources(capture: &mut Capture, may_read: impl Fn(&str) -> bool) {
    let Process { directory, began_unix_millis: began, way, sources: recorded, .. } = &mut capture.process;
    let quoted = recorded
        .iter()
        .flat_map(|file| file.lines.iter().map(|line| ((file.path.as_str(), line.line), line)));
    let quoted: FxHashMap<_, _> = quoted.collect();
    let mut changed: BTreeSet<String> =
        recorded.iter().filter(|file| file.is_changed).map(|file| file.path.clone()).collect();
    let mut sources = FxHashMap::<String, Option<Source>>::default();
    for call in capture.frames.iter_mut().flat_map(|frame| &mut frame.calls) {
        let (Some(file), Some(line), None) = (&call.file, call.line, &call.source) else { continue };
        if let Some(known) = quoted.get(&(file.as_str(), line)) {
            call.source = Some(known.text.clone());
            if call.flow.is_none() {
                call.loops.clone_from(&known.loops);
            }
            continue;
        }
        if !may_read(file) {
            continue;
        }
        let source = sources.entry(file.clone()).or_insert_with(|| {
            let path = Path::new(directory).join(file);
            let written =
                path.metadata().and_then(|file| file.modified()).ok()?.duration_since(UNIX_EPOCH).ok()?;
            // A snapshot is often read beside a fresh copy of its sources.
            if *way != AttachMode::Snapshot && written.as_millis() > u128::from(*began) {
                changed.insert(file.clone());
            }
            Source::read(&path).filter(|_| !changed.contains(file))
        });
        if let Some(source) = source {
            call.source = source.text(line);
            if call.flow.is_none() {
                call.loops = source.loops_around(line);
            }
        }
    }
    // The frames have the lines now.
    recorded.retain(|file| file.name.is_some());
    recorded.iter_mut().for_each(|file| file.lines.clear());
    recorded.extend(changed.into_iter().map(|path| SourceFile {
        path,
        is_changed: true,
        ..SourceFile::default()
    }));
}

/// Calls a notebook's cells `In[7]`, in place of the temporary paths that their code has.
fn name_cells(capture: &mut Capture) {
    let cells = capture.process.sources.iter().filter_map(|file| Some((&file.path, file.name.as_ref()?)));
    let names: FxHashMap<_, _> = cells.collect();
    let in_frames =
        capture.frames.iter_mut().flat_map(|frame| &mut frame.calls).flat_map(|call| &mut call.file);
    let holdings = capture.walks.iter_mut().flat_map(|walk| &mut walk.holdings);
    for file in in_frames.chain(holdings.flat_map(|holding| &mut holding.stores).map(|store| &mut store.file))
    {
        if let Some(&name) = names.get(file) {
            file.clone_from(name);
        }
    }
}
