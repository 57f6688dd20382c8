//! Finds the Python statements that may put memory in a holder, by the name of its container.

use vramtrace_capture::{Holder, Reads, Root, Step, Store};

use crate::python::{self, Code};
use crate::values::{self, Target};

const MOST_STORES: usize = 8;
const LONGEST_LINE: usize = 240;
/// Calls that draw from a collection.
const DRAWS: [&str; 3] = ["sample(", "choice(", "choices("];

/// A source file: its path and its lines.
pub type Text<'a> = (&'a str, &'a [String]);

/// One name on the way to a container.
struct Name<'a> {
    word: &'a str,
    is_attribute: bool,
    /// The function whose variable it is.
    function: Option<&'a str>,
    /// How many of the container's steps lead to it.
    steps: usize,
}

/// A place where the user's code has a name.
struct Mention<'a> {
    text: Text<'a>,
    index: usize,
    /// The statement from this line on, and where the name is in it.
    code: Code,
    at: usize,
}

/// Innermost first. They end at a step that no statement could spell.
fn names(container: &Holder) -> Vec<Name<'_>> {
    let mut names = Vec::new();
    let variable = |word, function, steps| Name { word, is_attribute: false, function, steps };
    for (at, step) in container.steps.iter().enumerate().rev() {
        match step {
            Step::Attribute(word) => names.push(Name { word, is_attribute: true, function: None, steps: at + 1 }),
            Step::Key(_) | Step::Item | Step::Index(_) => {}
            Step::Closure(word) | Step::Default(word) => {
                return names.into_iter().chain([variable(word, None, at + 1)]).collect();
            }
            Step::Frame { function, name } | Step::Generator { function, name } => {
                return names.into_iter().chain([variable(name, Some(function), at + 1)]).collect();
            }
            _ => return names,
        }
    }
    match &container.root {
        Root::Global { name, .. } => names.push(variable(name, None, 0)),
        Root::Local { function, name } => names.push(variable(name, Some(function), 0)),
        _ => {}
    }
    names
}

/// The statements that add to a collection, or with `is_collection` false those that replace a value. `owner` is the
/// class whose attribute the container is, as `package.Class`.
///
/// `None` if the container is a library's: the user's code never names it, or only reads it from a library's object.
pub fn stores(
    container: &Holder,
    is_collection: bool,
    owner: Option<&str>,
    texts: &[Text],
) -> Option<Vec<Store>> {
    let names = names(container);
    let Some(inner) = names.first() else { return Some(Vec::new()) };
    let class = owner.and_then(|owner| owner.rsplit('.').next());
    let is_librarys = inner.is_attribute && class.is_some_and(|class| !python::defines(texts, class));
    let mut own = mentions(inner, texts);
    // The `self` of the user's code is not that object.
    own.retain(|mention| !(is_librarys && mention.code.mask()[..mention.at].ends_with("self.")));
    let found = storing(container, inner, is_collection, &own);
    if !found.is_empty() || !own.is_empty() && !is_librarys {
        return Some(found);
    }
    // As `jobs.put(...)` stores in `jobs.queue`.
    let outer = names.get(1).filter(|_| is_collection)?;
    let indirect = |store: Store| {
        // Any other method may compute with what it is given.
        let statement = store.statement.filter(|_| owner.is_none_or(|owner| owner.starts_with("queue.")));
        Store { is_direct: false, statement, ..store }
    };
    let found: Vec<_> = storing(container, outer, true, &mentions(outer, texts)).into_iter().map(indirect).collect();
    (!found.is_empty()).then_some(found)
}

fn mentions<'a>(name: &Name, texts: &[Text<'a>]) -> Vec<Mention<'a>> {
    let mut found = Vec::new();
    for &text in texts {
        for (index, line) in text.1.iter().enumerate().filter(|(_, line)| line.contains(name.word)) {
            // The statement's text has no comments, so it may be shorter than the line.
            for at in python::places(line, name.word) {
                let before = &line[..at];
                let is_dotted = before.ends_with('.');
                if name.is_attribute && !is_dotted || name.function.is_some() && is_dotted {
                    continue;
                }
                let code = Code::at(text.1, index);
                let is_code = code.mask().get(at..).is_some_and(|rest| rest.starts_with(name.word));
                let is_formatted = before.rfind('{') > before.rfind('}') && !before.contains('#');
                found.extend((is_code || is_formatted).then_some(Mention { text, index, code, at }));
            }
        }
    }
    found
}

fn storing(container: &Holder, name: &Name, is_collection: bool, mentions: &[Mention]) -> Vec<Store> {
    let below = &container.steps[name.steps..];
    let mut found = Vec::<(&Mention, Store)>::new();
    for mention in mentions {
        let Mention { text: (file, lines), index, .. } = *mention;
        if found.last().is_some_and(|(last, _)| (last.text.0, last.index) == (file, index)) {
            continue;
        }
        let target = Target { code: &mention.code, at: mention.at, word: name.word, below, is_collection };
        let Some(mut statement) = values::statement(&target, || python::function_around(lines, index)) else {
            continue;
        };
        if python::is_in_docstring(lines, index) {
            continue;
        }
        (statement.named_steps, statement.last_line) = (name.steps as u32, (index + mention.code.lines) as u32);
        let store = Store {
            file: file.into(),
            line: index as u32 + 1,
            source: lines[index].trim().chars().take(LONGEST_LINE).collect(),
            function: python::function_around(lines, index).map(str::to_owned),
            is_direct: true,
            statement: Some(statement),
        };
        found.push((mention, store));
    }
    let own = name.function.and_then(|function| function.rsplit('.').next());
    prefer(&mut found, |store| own.is_some() && store.function.as_deref() == own);
    let keys = || below.iter().filter_map(|step| if let Step::Key(key) = step { Some(key) } else { None });
    prefer(&mut found, |store| keys().all(|key| store.source.replace('"', "'").contains(key)));
    found.truncate(MOST_STORES);
    let with_reads = |(place, mut store): (&Mention, Store)| {
        let most = reads(place, name.word, mentions);
        store.statement.iter_mut().for_each(|statement| statement.reads = most);
        store
    };
    found.into_iter().map(with_reads).collect()
}

fn prefer(stores: &mut Vec<(&Mention, Store)>, is_better: impl Fn(&Store) -> bool) {
    if stores.iter().any(|(_, store)| is_better(store)) {
        stores.retain(|(_, store)| is_better(store));
    }
}

/// What the other mentions of a container do with what `store` puts in it.
fn reads(store: &Mention, word: &str, mentions: &[Mention]) -> Reads {
    let (own, near) = (store.index..store.index + store.code.lines, python::body_around(store.text.1, store.index));
    let of = |mention: &Mention| {
        let (mask, is_same_file) = (mention.code.mask(), mention.text.0 == store.text.0);
        let Some(after) = mask.get(mention.at + word.len()..) else { return Reads::Elsewhere };
        let (before, rest) = (&mask[..python::start_of_chain(mask, mention.at)], python::past_subscripts(after));
        let is_target = python::depth(before) == 0 && python::assignment(rest).is_some();
        let is_declared = ["del ", "global ", "nonlocal "].iter().any(|word| before.trim_start().starts_with(word));
        let is_filled = values::adding_method(rest).is_some_and(|method| method != "setdefault");
        if is_same_file && own.contains(&mention.index)
            || is_target
            || is_declared
            || is_filled
            || before.ends_with("len(")
            || rest.starts_with(".clear(")
        {
            return Reads::Never;
        }
        let is_looked_up = before.ends_with(" in ") && !before.contains("for ")
            || after.starts_with(".get(")
            || DRAWS.iter().any(|call| before.ends_with(call));
        match is_looked_up || is_same_file && near.contains(&mention.index) {
            true => Reads::Meanwhile,
            false => Reads::Elsewhere,
        }
    };
    let by_itself = if values::is_result_used(&store.code, store.at) { Reads::Meanwhile } else { Reads::Never };
    mentions.iter().map(of).fold(by_itself, Reads::max)
}

#[cfg(test)]
mod tests {
    use super::*;
    use vramtrace_capture::{Form, Statement, Value};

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
        let found = stores(&Holder { root, steps: steps.to_vec() }, is_collection, None, &[("train.py", &lines)])?;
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

    /// The one statement of a program that stores to the global or attribute `x`.
    fn taken_apart(program: &str, steps: &[Step], is_collection: bool) -> Statement {
        let lines: Vec<String> = program.lines().map(str::to_owned).collect();
        let container = Holder { root: Root::Global { module: None, name: "x".into() }, steps: steps.to_vec() };
        let mut found = stores(&container, is_collection, None, &[("train.py", &lines)]).unwrap();
        assert_eq!(found.len(), 1, "{program}");
        found.remove(0).statement.unwrap()
    }

    fn values(program: &str, steps: &[Step], is_collection: bool) -> Vec<String> {
        let root = || Root::Global { module: None, name: "x".into() };
        let shown = |value: Value| format!("{} = {}", Holder { root: root(), steps: value.steps }, value.text);
        taken_apart(program, steps, is_collection).values.into_iter().map(shown).collect()
    }

    #[test]
    fn a_statement_gives_each_value_and_where_it_comes_to_lie() {
        assert_eq!(values("if ü: x.append(a + ')')  # (", &[], true), ["x[*] = a + ')'"]);
        assert_eq!(
            values("x.append(Row(\n  step,  # which\n  out={\"é\": f(a, b)},\n))", &[], true)[1..],
            ["x[*].out = {\"é\": f(a, b)}", "x[*].out['é'] = f(a, b)"]
        );
        assert_eq!(values("x.setdefault(k, []).append(a)", &[Step::Item], true), ["x[*][*] = a"]);
        assert_eq!(values("x[k], n = a, 1", &[], true), ["x[*] = a"]);
        assert_eq!(values("x = {k: f(k) for k in ks}", &[], true)[1..], ["x[*] = f(k)"]);
        assert_eq!(values("x += [(n, a)]", &[], true)[2..], ["x[*][0] = n", "x[*][1] = a"]);
        assert_eq!(values("for a in b:\n  x = x + a * n", &[], false), ["x = a * n"]);
        assert_eq!(values("for a in b:\n  x = 0.9 * x + a", &[], false), ["x = 0.9 * x + a"]);
        assert_eq!(values("x.append(*a)", &[], true), [""; 0]);
    }

    #[test]
    fn a_statement_may_join_or_carry() {
        let form = |line: &str| taken_apart(&format!("for a in b:\n  {line}"), &[], false).form;
        assert_eq!(form("x = a if x is None else torch.cat((x, a), dim=-2)"), Form::Joins { dim: -2 });
        assert_eq!(form("x = torch.cat([x, a])"), Form::Joins { dim: 0 });
        assert_eq!(form("out, (x, c) = cell(a, (x, c))"), Form::Carries { targets: vec!["x".into(), "c".into()] });
    }

    #[test]
    fn reads_tell_a_cache_from_a_log() {
        let reads = |rest: &str| taken_apart(&format!("x = []\nfor a in b:\n  x.append(a)\n{rest}"), &[], true).reads;
        assert_eq!(reads("  print(len(x), 'x')"), Reads::Never);
        assert_eq!(reads("print(f'{x[0].item()}')"), Reads::Elsewhere);
        assert_eq!(reads("  net(x[0])"), Reads::Meanwhile);
        assert_eq!(reads("def draw():\n  return random.sample(x, 4)"), Reads::Meanwhile);
    }

    #[test]
    fn a_librarys_attribute_is_not_the_users_of_the_same_name() {
        let lines = ["class Mine:", "  def add(self, a):", "    self.preds.append(a)"].map(str::to_owned);
        let root = Root::Global { module: None, name: "metric".into() };
        let container = Holder { root, steps: vec![Step::Attribute("preds".into())] };
        let count = |owner| Some(stores(&container, true, Some(owner), &[("train.py", &lines)])?.len());
        assert_eq!((count("__main__.Mine"), count("torchmetrics.AUROC")), (Some(1), None));
    }

    proptest::proptest! {
        #[test]
        fn any_text_can_be_searched(
            program in r#"(x|x|é|\.append|\.setdefault|torch\.cat| = | for |def |K|[\[\](){}'",:;=#+*\\ \n]){0,40}"#,
            is_collection: bool,
        ) {
            let lines: Vec<String> = program.lines().map(str::to_owned).collect();
            let container = Holder { root: Root::Global { module: None, name: "x".into() }, steps: Vec::new() };
            stores(&container, is_collection, Some("lib.K"), &[("train.py", &lines)]);
        }
    }
}
