//! Reads the user's source files while the program runs, since they may be edited before it ends.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::OnceLock;
use std::time::SystemTime;

use rustc_hash::FxHashMap;
use vramtrace::internal::ledger::Source;
use vramtrace::internal::options::Options;
use vramtrace::internal::record::Entry;
use vramtrace_analysis::{installed_package, is_users_file};
use vramtrace_capture::{Frame, Holder, Holding, Place, SourceFile, SourceLine, Step, Store};

/// The text that is kept, in all. Files past it are read when the report is made, and give no storing lines.
const MOST_BYTES: usize = 4 << 20;

static STARTED: OnceLock<SystemTime> = OnceLock::new();

/// Call as the library is loaded.
pub fn note_start() {
    STARTED.get_or_init(SystemTime::now);
}

/// What a picture saw of the program's code.
#[derive(Default)]
pub struct Program {
    pub module_files: Vec<String>,
    /// The files of the main thread's frames, outermost first.
    pub main_stack: Vec<String>,
    pub cells: Vec<Cell>,
    pub optimizers: Vec<vramtrace_capture::Optimizer>,
}

/// A notebook's cell, whose text is in no file.
pub struct Cell {
    pub path: String,
    /// Its latest run.
    pub number: usize,
    pub text: String,
}

#[derive(Default)]
struct File {
    source: Option<Source>,
    name: Option<String>,
    /// It was written after the process started, so it may not be what Python compiled.
    is_doubtful: bool,
    is_changed: bool,
}

#[derive(Default)]
pub struct Sources {
    files: BTreeMap<String, File>,
    bytes: usize,
    /// The installed package that the main thread's stack enters first.
    outermost_package: Option<String>,
    stores: FxHashMap<(Holder, bool, Vec<String>), Option<Vec<Store>>>,
    recorded: (Vec<SourceFile>, Vec<String>),
}

impl Sources {
    /// Reads the files that are new, and gives the recording their lines.
    pub fn update(&mut self, program: Program, entry: &mut Entry) {
        let frames = entry.python_frames();
        let mut packages = Options::get().user_packages.clone();
        for Cell { path, number, text } in program.cells {
            let file = self.files.entry(path).or_default();
            file.name = Some(format!("In[{number}]"));
            if file.source.is_none() {
                file.source = Some(Source::new(&text));
                self.stores.clear();
            }
        }
        // Those that stacks pass through come first, in case there is no room for all.
        let paths =
            || frames.iter().filter_map(file_of).chain(program.module_files.iter().map(String::as_str));
        paths().filter(|path| is_users_file(path, &packages)).for_each(|path| self.read(path));
        if let Some(package) = program.main_stack.iter().find_map(|path| installed_package(path)) {
            self.outermost_package = Some(package.into());
        }
        if self.is_only_launched(&frames, &packages) {
            packages.extend(self.outermost_package.clone().filter(|package| package != "torch"));
            paths().filter(|path| is_users_file(path, &packages)).for_each(|path| self.read(path));
        }
        let recorded = (self.quote(&frames), packages);
        if recorded != self.recorded {
            entry.describe_sources(recorded.0.clone(), recorded.1.clone());
            self.recorded = recorded;
        }
    }

    fn read(&mut self, path: &str) {
        if self.files.contains_key(path) || self.bytes > MOST_BYTES {
            return;
        }
        let source = Source::read(Path::new(path));
        let written = Path::new(path).metadata().and_then(|file| file.modified()).ok();
        self.bytes +=
            source.iter().flat_map(Source::lines).map(|line| line.len() + size_of::<String>()).sum::<usize>();
        let is_doubtful = written.as_ref() > STARTED.get();
        self.files.insert(path.into(), File { source, is_doubtful, ..File::default() });
        self.stores.clear();
    }

    /// Whether no stack has a frame of the user's, but for a console script's one line. The program is then the
    /// installed package itself.
    fn is_only_launched(&self, frames: &[Frame], packages: &[String]) -> bool {
        let is_launch = |frame: &Frame| {
            let text = || self.files.get(file_of(frame)?)?.source.as_ref()?.text(frame.calls.first()?.line?);
            text().is_some_and(|text| text.starts_with("sys.exit(") || text.starts_with("raise SystemExit("))
        };
        frames
            .iter()
            .filter(|frame| file_of(frame).is_some_and(|path| is_users_file(path, packages)))
            .all(is_launch)
    }

    fn quote(&mut self, frames: &[Frame]) -> Vec<SourceFile> {
        let has_columns =
            vramtrace::internal::stack::python_layout().is_some_and(|layout| layout.minor_version > 10);
        let mut lines = BTreeMap::<&str, Vec<u32>>::new();
        for frame in frames {
            let (Some(path), Some(line), Place::Python { instruction }) =
                (file_of(frame), frame.calls[0].line, frame.place)
            else {
                continue;
            };
            let Some(file) = self.files.get_mut(path) else { continue };
            let fits = |source: &Source| {
                has_columns
                    && source.has_expression(line, vramtrace::internal::stack::columns_of(instruction))
            };
            if file.is_doubtful && file.source.as_ref().is_some_and(|source| !fits(source)) {
                (file.source, file.is_changed) = (None, true);
                self.stores.clear();
            }
            lines.entry(path).or_default().push(line);
        }
        let quoted =
            self.files.iter().filter(|(path, file)| file.name.is_some() || lines.contains_key(path.as_str()));
        let quoted = quoted.map(|(path, file)| {
            let mut numbers = lines.get(path.as_str()).cloned().unwrap_or_default();
            numbers.sort_unstable();
            numbers.dedup();
            let line = |line| {
                let source = file.source.as_ref()?;
                Some(SourceLine { line, text: source.text(line)?, loops: source.loops_around(line) })
            };
            let lines = numbers.into_iter().filter_map(line).collect();
            SourceFile { path: path.clone(), name: file.name.clone(), lines, is_changed: file.is_changed }
        });
        quoted.collect()
    }

    /// Notes the statements that may have put the holding's blocks where they are.
    pub fn find_stores(&mut self, holding: &mut Holding) {
        holding.rivals.iter_mut().for_each(|rival| self.find_stores(rival));
        let (Some(path), Some(steps)) = (&holding.holder, holding.container) else { return };
        let is_collection = path.steps.get(steps as usize).is_some_and(Step::is_entry);
        let files = &self.files;
        let key = (path.prefix(steps as usize), is_collection, holding.owner.clone());
        let found = self.stores.entry(key).or_insert_with_key(|(container, _, owner)| {
            let texts =
                files.iter().filter_map(|(path, file)| Some((path.as_str(), file.source.as_ref()?.lines())));
            let texts: Vec<_> = texts.collect();
            // With a file unread, the user's code may well name it.
            let has_all =
                !texts.is_empty() && self.bytes <= MOST_BYTES && files.values().all(|file| !file.is_changed);
            vramtrace_holders::stores(container, is_collection, owner, &texts)
                .or_else(|| (!has_all).then(Vec::new))
        });
        holding.is_foreign = found.is_none();
        holding.stores = found.clone().unwrap_or_default();
    }
}

fn file_of(frame: &Frame) -> Option<&str> {
    frame.calls.first()?.file.as_deref()
}
