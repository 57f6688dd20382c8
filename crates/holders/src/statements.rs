//! Finds the Python statements that may put memory in a holder, by the name of its container.

use vramtrace_capture::{Holder, Root, Step, Store};

const ADDING_METHODS: [&str; 11] = [
    "append",
    "appendleft",
    "extend",
    "extendleft",
    "insert",
    "add",
    "put",
    "put_nowait",
    "update",
    "setdefault",
    "push",
];
const MOST_STORES: usize = 8;
const LONGEST_LINE: usize = 240;

/// A source file: its path and its lines.
pub type Text<'a> = (&'a str, &'a [String]);

/// One name on the way to a container.
struct Name<'a> {
    word: &'a str,
    is_attribute: bool,
    /// The function whose variable it is.
    function: Option<&'a str>,
    /// The literal keys between this name and the container.
    keys: Vec<&'a str>,
}

/// Innermost first. They end at a step that no statement could spell.
fn names(container: &Holder) -> Vec<Name<'_>> {
    let (mut names, mut keys) = (Vec::new(), Vec::new());
    let variable = |word, function, keys| Name { word, is_attribute: false, function, keys };
    for step in container.steps.iter().rev() {
        match step {
            Step::Attribute(word) => {
                names.push(Name { word, is_attribute: true, function: None, keys: std::mem::take(&mut keys) })
            }
            Step::Key(key) => keys.push(key.as_str()),
            Step::Item | Step::Index(_) => {}
            Step::Closure(word) | Step::Default(word) => {
                return names.into_iter().chain([variable(word, None, keys)]).collect();
            }
            Step::Frame { function, name } | Step::Generator { function, name } => {
                return names.into_iter().chain([variable(name, Some(function), keys)]).collect();
            }
            _ => return names,
        }
    }
    match &container.root {
        Root::Global { name, .. } => names.push(variable(name, None, keys)),
        Root::Local { function, name } => names.push(variable(name, Some(function), keys)),
        _ => {}
    }
    names
}

/// The statements that add to a collection, or with `is_collection` false those that replace a value.
///
/// `None` if the user's code never names the container, which is then a library's.
pub fn stores(container: &Holder, is_collection: bool, texts: &[Text]) -> Option<Vec<Store>> {
    let names = names(container);
    let Some(inner) = names.first() else { return Some(Vec::new()) };
    if let Some(found) = storing_to(inner, is_collection, texts) {
        return Some(found);
    }
    // As `jobs.put(...)` stores in `jobs.queue`.
    let outer =
        storing_to(names.get(1)?, true, texts)?.into_iter().map(|store| Store { is_direct: false, ..store });
    Some(outer.collect::<Vec<_>>()).filter(|found| is_collection && !found.is_empty())
}

fn storing_to(name: &Name, is_collection: bool, texts: &[Text]) -> Option<Vec<Store>> {
    let (mut found, mut is_named) = (Vec::new(), false);
    for &(file, lines) in texts {
        for (index, line) in lines.iter().enumerate().filter(|(_, line)| line.contains(name.word)) {
            let code = without_text(line);
            for (at, _) in code.match_indices(name.word) {
                let (before, after) = (&code[..at], &code[at + name.word.len()..]);
                let is_word = !before.ends_with(is_letter) && !after.starts_with(is_letter);
                if !is_word
                    || name.is_attribute && !before.ends_with('.')
                    || name.function.is_some() && before.ends_with('.')
                {
                    continue;
                }
                is_named = true;
                let function = function_around(lines, index);
                if stores_here(name.word, before, after, is_collection, function) {
                    let (source, function) =
                        (line.trim().chars().take(LONGEST_LINE).collect(), function.map(str::to_owned));
                    found.push(Store {
                        file: file.into(),
                        line: index as u32 + 1,
                        source,
                        function,
                        is_direct: true,
                    });
                    break;
                }
            }
        }
    }
    let own = name.function.and_then(|function| function.rsplit('.').next());
    prefer(&mut found, |store| own.is_some() && store.function.as_deref() == own);
    let has_keys = |store: &Store| name.keys.iter().all(|key| store.source.replace('"', "'").contains(key));
    prefer(&mut found, has_keys);
    found.truncate(MOST_STORES);
    is_named.then_some(found)
}

fn prefer(stores: &mut Vec<Store>, is_better: impl Fn(&Store) -> bool) {
    if stores.iter().any(&is_better) {
        stores.retain(is_better);
    }
}

fn is_letter(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// A line with no comment, and with nothing between its quotes.
fn without_text(line: &str) -> String {
    let (mut code, mut quote, mut is_escaped) = (String::new(), None, false);
    for c in line.chars() {
        match quote {
            None if c == '#' => break,
            None => quote = ['\'', '"'].contains(&c).then_some(c),
            Some(open) if c == open && !is_escaped => quote = None,
            Some(_) => {
                is_escaped = c == '\\' && !is_escaped;
                continue;
            }
        }
        code.push(c);
    }
    code
}

/// How much deeper in brackets the end of some code is than its start.
fn depth(code: &str) -> i32 {
    code.chars().map(|c| i32::from("([{".contains(c)) - i32::from(")]}".contains(c))).sum()
}

/// What follows the brackets that `code` begins with.
fn after_brackets(code: &str) -> Option<&str> {
    let mut open = 0;
    let end = code.find(|c| {
        open += i32::from("([{".contains(c)) - i32::from(")]}".contains(c));
        open == 0
    })?;
    Some(&code[end + 1..])
}

/// `before` and `after` are the code on each side of the name.
fn stores_here(
    word: &str,
    before: &str,
    mut after: &str,
    is_collection: bool,
    function: Option<&str>,
) -> bool {
    let mut has_subscript = false;
    while let Some(rest) = after.starts_with('[').then(|| after_brackets(after)).flatten() {
        (after, has_subscript) = (rest, true);
    }
    if let Some((method, _)) = after.strip_prefix('.').and_then(|rest| rest.split_once('(')) {
        return is_collection && ADDING_METHODS.contains(&method);
    }
    if depth(before) != 0 || before.trim_start().starts_with("def ") {
        return false;
    }
    let after = after.trim_start();
    if ["+=", "-=", "*=", "|="].iter().any(|operator| after.starts_with(operator)) {
        return true;
    }
    // Other targets may come between the name and the sign.
    let Some((targets, value)) = after.split_once('=').filter(|(_, value)| !value.starts_with('=')) else {
        return false;
    };
    if !(targets.is_empty() || targets.starts_with(',') && depth(targets) == 0) {
        return false;
    }
    let words = || value.split(|c| !is_letter(c));
    match (has_subscript, is_collection) {
        (true, _) => true,
        (false, true) => words().any(|other| other == word || other == "for"),
        // A first value is no leak.
        (false, false) => {
            let is_computed =
                |other: &str| other.starts_with(|c: char| c.is_alphabetic() || c == '_') && other != "None";
            let is_at_top = before.len() == before.trim_start().len();
            function != Some("__init__") && !is_at_top && words().any(is_computed)
        }
    }
}

/// By indentation, which is exact for Python.
fn function_around(lines: &[String], index: usize) -> Option<&str> {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let mut inner = indent(&lines[index]);
    for line in lines[..index].iter().rev() {
        let statement = line.trim_start();
        if inner == 0 {
            break;
        }
        if indent(line) < inner && !statement.is_empty() && !statement.starts_with(['#', ')']) {
            inner = indent(line);
            if let Some(rest) = statement.strip_prefix("async ").unwrap_or(statement).strip_prefix("def ") {
                return rest.split(|c| !is_letter(c)).next();
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROGRAM: &str = r#"kept, seen = [], {}
class Meter:
    def __init__(self):
        self.total = start()
    def add(self, value):
        if self.total == 0: print("self.total = ", kept[0])  # kept.append(x)
        self.total, self.count = self.total + value, 1
    def reset(self):
        self.total = 0
def main(kept=None):
    history = {"loss": [], "score": []}
    history["loss"].append(loss)
    history['score'] += [score]
    seen.setdefault(name, []).append(out)
    cache[key(x[0])] = out
    jobs.put(out, kept=kept)
def other():
    history["loss"].append(loss)
    outputs = [net(x) for x in batches]
    outputs = []"#;

    fn lines_of(function: Option<&str>, name: &str, steps: &[Step], is_collection: bool) -> Option<Vec<u32>> {
        let lines: Vec<String> = PROGRAM.lines().map(str::to_owned).collect();
        let global = Root::Global { module: None, name: name.into() };
        let root =
            function.map_or(global, |function| Root::Local { function: function.into(), name: name.into() });
        let found = stores(&Holder { root, steps: steps.to_vec() }, is_collection, &[("train.py", &lines)])?;
        Some(found.iter().map(|store| store.line).collect())
    }

    #[test]
    fn only_the_statements_that_store_are_found() {
        let (attribute, key) = (|name: &str| Step::Attribute(name.into()), |key: &str| Step::Key(key.into()));
        assert_eq!(lines_of(None, "meter", &[attribute("total")], false), Some(vec![7]));
        assert_eq!(lines_of(Some("main"), "history", &[key("'loss'")], true), Some(vec![12]));
        assert_eq!(lines_of(Some("main"), "history", &[key("'score'")], true), Some(vec![13]));
        assert_eq!(lines_of(None, "history", &[key("'loss'")], true), Some(vec![12, 18]));
        assert_eq!(lines_of(None, "seen", &[Step::Item], true), Some(vec![14]));
        assert_eq!(lines_of(None, "cache", &[], true), Some(vec![15]));
        assert_eq!(lines_of(None, "jobs", &[attribute("queue")], true), Some(vec![16]));
        assert_eq!(lines_of(None, "outputs", &[], true), Some(vec![19]));
        assert_eq!(lines_of(None, "kept", &[], true), Some(vec![]));
        assert_eq!(lines_of(None, "trainer", &[attribute("loop"), attribute("_predictions")], true), None);
    }
}
