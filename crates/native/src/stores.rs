//! Finds the Rust and C++ statements that may put memory in a holder.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use vramtrace_capture::{Holder, Root, Step, Store};

use crate::dwarf::Line;
use crate::module::Modules;

const ADDING_METHODS: [&str; 16] = [
    "send",
    "push",
    "push_back",
    "push_front",
    "insert",
    "extend",
    "extend_from_slice",
    "append",
    "or_insert",
    "or_insert_with",
    "emplace",
    "emplace_back",
    "emplace_front",
    "try_emplace",
    "insert_or_assign",
    "replace",
];
const EXTENSIONS: [&str; 10] = ["rs", "c", "h", "cc", "cpp", "cxx", "hh", "hpp", "cu", "cuh"];
const MOST_BYTES: u64 = 4 << 20;
const MOST_STORES: usize = 8;
const LONGEST_LINE: usize = 240;

/// The user's source files, as they were when the program was built.
#[derive(Default)]
pub struct Sources {
    files: BTreeMap<String, String>,
    bytes: u64,
    modules: usize,
    found: FxHashMap<Holder, Vec<Store>>,
}

impl Sources {
    pub fn update(&mut self, modules: &mut Modules) {
        for module in &mut modules.list[self.modules..] {
            let built = module.built;
            for path in &module.debug().user_files {
                let is_wanted = |file: &std::fs::Metadata| {
                    file.is_file() && self.bytes + file.len() <= MOST_BYTES && file.modified().ok() <= built
                };
                if path.rsplit('.').next().is_some_and(|end| EXTENSIONS.contains(&end))
                    && std::fs::metadata(path).is_ok_and(|file| is_wanted(&file))
                    && let Ok(text) = std::fs::read(path)
                {
                    self.bytes += text.len() as u64;
                    self.files.insert(path.clone(), String::from_utf8_lossy(&text).into_owned());
                    self.found.clear();
                }
            }
        }
        self.modules = modules.list.len();
    }

    /// The statements that store to a container, by its name.
    pub fn stores_to(&mut self, container: Holder) -> Vec<Store> {
        let files = &self.files;
        self.found.entry(container).or_insert_with_key(|container| stores_to(container, files)).clone()
    }

    /// Those of some lines that store to anything.
    pub fn stores_among(&self, lines: &[Line]) -> Vec<Store> {
        let store = |(file, line): &Line| {
            let lines: Vec<_> = self.files.get(file)?.lines().take(*line as usize).collect();
            let code = without_text(lines.get(*line as usize - 1)?);
            let mut words = code
                .match_indices(is_letter)
                .map(|(at, _)| at)
                .filter(|&at| !code[..at].ends_with(is_letter));
            let end = |at: usize| code[at..].trim_start_matches(is_letter);
            words.any(|at| is_store(&code[..at], end(at))).then(|| store(file, &lines, false))
        };
        lines.iter().filter_map(store).take(MOST_STORES).collect()
    }
}

/// The statement on the last of `lines`.
fn store(file: &str, lines: &[&str], is_direct: bool) -> Store {
    let source = lines.last().map_or("", |line| line.trim()).chars().take(LONGEST_LINE).collect();
    Store {
        file: file.into(),
        line: lines.len() as u32,
        source,
        function: function_around(lines),
        is_direct,
        statement: None,
    }
}

fn stores_to(container: &Holder, files: &BTreeMap<String, String>) -> Vec<Store> {
    let field = container
        .steps
        .iter()
        .rev()
        .find_map(|step| if let Step::Attribute(name) = step { Some(name) } else { None });
    let (name, function) = match (field, &container.root) {
        (Some(name), _) | (_, Root::Global { name, .. }) => (name, None),
        (_, Root::Local { function, name }) => (name, Some(function)),
        _ => return Vec::new(),
    };
    let mut found = Vec::new();
    for (file, text) in files.iter().filter(|(_, text)| text.contains(name)) {
        let lines: Vec<_> = text.lines().collect();
        for index in (0..lines.len()).filter(|&index| lines[index].contains(name)) {
            // rustfmt gives each call of a long chain a line of its own.
            let chain =
                lines[index + 1..].iter().map(|line| line.trim()).take_while(|line| line.starts_with('.'));
            let code: String = [lines[index]].into_iter().chain(chain).map(without_text).collect();
            let stores_here = |(at, _): (usize, &str)| {
                let (before, after) = (&code[..at], &code[at + name.len()..]);
                !before.ends_with(is_letter) && !after.starts_with(is_letter) && is_store(before, after)
            };
            if code.match_indices(name).any(stores_here) {
                found.push(store(file, &lines[..=index], true));
            }
        }
    }
    let is_own = |store: &Store| function.is_some() && store.function.as_ref() == function;
    if found.iter().any(is_own) {
        found.retain(is_own);
    }
    found.truncate(MOST_STORES);
    found
}

fn is_letter(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// A line with no comment and no string.
fn without_text(line: &str) -> String {
    let code: String = line.replace("\\\"", "").split('"').step_by(2).collect();
    code.split("//").next().unwrap_or_default().trim_end().into()
}

/// `before` and `after` are the code on each side of a name.
fn is_store(before: &str, mut after: &str) -> bool {
    let mut has_subscript = false;
    // As in `sessions.lock().unwrap().push(...)` or `cache[key].push_back(...)`.
    loop {
        if let Some(rest) = after.strip_prefix('.').or(after.strip_prefix("->")) {
            after = rest.trim_start_matches(is_letter);
            let member = &rest[..rest.len() - after.len()];
            if ADDING_METHODS.contains(&member) && after.starts_with('(') {
                return true;
            }
            if member.starts_with("with")
                && ADDING_METHODS.iter().any(|method| after.contains(&format!(".{method}(")))
            {
                return true;
            }
            if !after.starts_with('(') && member != "await" && member.parse::<u32>().is_err() {
                return false;
            }
        } else if after.starts_with(['(', '[', '?']) {
            has_subscript |= after.starts_with('[');
            let mut open = 0;
            let end = after.find(|c| {
                open += i32::from("([".contains(c)) - i32::from(")]".contains(c));
                open == 0
            });
            after = end.map_or("", |end| &after[end + 1..]);
        } else {
            break;
        }
    }
    let value = after.trim_start().trim_start_matches(['+', '-', '*']).strip_prefix('=');
    let Some(value) = value.filter(|value| !value.starts_with(['=', '>'])) else { return false };
    // A declaration has `let` or a type before the name, and a first value is no leak.
    let before = before.trim_end().trim_end_matches(['*', '&']).trim_end();
    let is_declared = before.ends_with(is_letter) && !before.ends_with("else")
        || before.ends_with('>') && !before.ends_with("=>") && !before.ends_with("->");
    let first = value.trim_start().split(|c| !is_letter(c)).next().unwrap_or_default();
    !is_declared && (has_subscript || !["None", "nullptr", "NULL", "0"].contains(&first))
}

/// The function that the last of `lines` is in. It is found by indentation, which is right for formatted code.
fn function_around(lines: &[&str]) -> Option<String> {
    const STATEMENTS: [&str; 7] = ["if", "for", "while", "switch", "else", "catch", "match"];
    let indent = |line: &str| line.len() - line.trim_start().len();
    let mut inner = indent(lines.last()?);
    for line in lines.iter().rev().filter(|line| line.trim_start().starts_with(is_letter)) {
        if indent(line) >= inner {
            continue;
        }
        inner = indent(line);
        if let Some((_, rest)) = line.split_once("fn ") {
            return rest.split(|c| !is_letter(c)).next().map(str::to_owned);
        }
        // A C++ function begins with a type and its name.
        let head =
            line.split_once('(').map(|(head, _)| head.trim()).filter(|head| !head.contains(['=', '.']));
        let words: Vec<_> = head.unwrap_or_default().split(|c| !is_letter(c)).collect();
        if head.is_some_and(|head| head.contains(' ')) && !words.iter().any(|word| STATEMENTS.contains(word))
        {
            return words.last().map(|&name| name.into());
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROGRAM: &str = r#"fn main() {
    let mut total = zero();
    let mut kept: Vec<Tensor> = Vec::new();
    for step in 0..9 {
        if total == kept[0] { println!("kept.push({total})") } // kept.push(x)
        match mode { "sum" => total = &total + loss, _ => kept.push(loss) }
        self.cache = Some(pair);
        self.cache = None;
        sessions
            .lock()?
            .push(reply);
        kept.len = 3;
    }
}
void Model::remember(float *block) {
    std::map<int, float *> table = make();
    table[key(step)] = block;
    this->kept.emplace_back(block);
}"#;

    fn lines(function: Option<&str>, name: &str) -> Vec<(u32, String)> {
        let global = Root::Global { module: None, name: name.into() };
        let root =
            function.map_or(global, |function| Root::Local { function: function.into(), name: name.into() });
        let found =
            stores_to(&Holder { root, steps: Vec::new() }, &[("main.rs".into(), PROGRAM.into())].into());
        found.into_iter().map(|store| (store.line, store.function.unwrap())).collect()
    }

    #[test]
    fn only_the_statements_that_store_are_found() {
        assert_eq!(lines(Some("main"), "total"), [(6, "main".into())]);
        assert_eq!(lines(Some("main"), "kept"), [(6, "main".into())]);
        assert_eq!(lines(None, "kept"), [(6, "main".into()), (18, "remember".into())]);
        assert_eq!(lines(None, "cache"), [(7, "main".into())]);
        assert_eq!(lines(None, "sessions"), [(9, "main".into())]);
        assert_eq!(lines(None, "table"), [(17, "remember".into())]);
    }
}
