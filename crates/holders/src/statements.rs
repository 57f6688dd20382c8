//! Finds the Python statements that may put memory in a holder, by the name of its container.

use vramtrace_capture::{Form, Holder, Root, Step, Store};

use crate::mentions::{self, Alias, Mention, Name};
use crate::python::{self, Text};
use crate::values::{self, Target};

const MOST_STORES: usize = 8;
const LONGEST_LINE: usize = 240;

/// Innermost first. They end at a step that no statement could spell.
fn names(container: &Holder) -> Vec<Name<'_>> {
    let mut names = Vec::new();
    let variable = |word, function, steps| Name { word, is_attribute: false, function, steps };
    for (at, step) in container.steps.iter().enumerate().rev() {
        match step {
            Step::Attribute(word) => {
                names.push(Name { word, is_attribute: true, function: None, steps: at + 1 })
            }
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

/// The statements that add to a collection, or with `is_collection` false those that replace a value. `owner` has the
/// class whose attribute the container is, and its bases, as `package.Class`.
///
/// `None` if the container is a library's: the user's code never names it, or only reads it from a library's object.
pub fn stores(
    container: &Holder,
    is_collection: bool,
    owner: &[String],
    texts: &[Text],
) -> Option<Vec<Store>> {
    let names = names(container);
    let Some(inner) = names.first() else { return Some(Vec::new()) };
    let classes: Vec<&str> =
        owner.iter().filter_map(|owner| owner.rsplit('.').next()).filter(|_| inner.is_attribute).collect();
    let is_librarys = !classes.is_empty() && !classes.iter().any(|class| python::defines(texts, class));
    // The user's code may have a variable of the same name as one in a library's function.
    let function = inner.function.and_then(|function| function.rsplit('.').next());
    if function.is_some_and(|name| !name.starts_with('<') && !python::defines(texts, name)) {
        return None;
    }
    let search = Search { container, is_collection, texts };
    // In another class `self` is another object, unless that class is a mixin.
    let is_own = |mention: &Mention| {
        classes.is_empty() || mention.class_of_self().is_none_or(|it| classes.contains(&it))
    };
    let mut own = mentions::of(inner, texts);
    if is_librarys || own.iter().any(|mention| mention.class_of_self().is_some() && is_own(mention)) {
        own.retain(is_own);
    }
    let mut found = search.storing(inner, &own);
    let aliases = mentions::aliases(inner, container.steps.len(), &own, texts);
    let filled = |alias: &Alias| {
        let name = Name { word: &alias.word, is_attribute: false, function: None, steps: alias.steps };
        search.storing(&name, &alias.mentions)
    };
    // A line such as `own = table.setdefault(key, [])` makes the container, and a later one fills it.
    found.retain(|store| {
        aliases.iter().all(|alias| !alias.is_given_by(store, &own) || filled(alias).is_empty())
    });
    if found.is_empty() {
        for alias in &aliases {
            found.extend(filled(alias).into_iter().map(|store| alias.store(store, inner.word, &own)));
        }
        found.dedup();
        found.truncate(MOST_STORES);
    }
    if !found.is_empty() || !own.is_empty() && !is_librarys {
        return Some(found);
    }
    // As `jobs.put(...)` stores in `jobs.queue`.
    let outer = names.get(1).filter(|_| is_collection)?;
    let indirect = |store: Store| {
        // Any other method may compute with what it is given.
        let statement =
            store.statement.filter(|_| owner.first().is_none_or(|owner| owner.starts_with("queue.")));
        Store { is_direct: false, statement, ..store }
    };
    let found: Vec<_> =
        search.storing(outer, &mentions::of(outer, texts)).into_iter().map(indirect).collect();
    (!found.is_empty()).then_some(found)
}

struct Search<'a> {
    container: &'a Holder,
    is_collection: bool,
    texts: &'a [Text<'a>],
}

impl Search<'_> {
    /// Those of a name's mentions that store to the container.
    fn storing(&self, name: &Name, mentions: &[Mention]) -> Vec<Store> {
        let (below, is_collection) = (&self.container.steps[name.steps..], self.is_collection);
        let mut found = Vec::<(&Mention, Store)>::new();
        for mention in mentions {
            let Mention { text: (file, lines), index, .. } = *mention;
            if found.last().is_some_and(|(last, _)| (last.text.0, last.index) == (file, index)) {
                continue;
            }
            let target =
                Target { code: &mention.code, at: mention.at, word: name.word, below, is_collection };
            let Some(mut statement) = values::statement(&target, || python::function_around(lines, index))
            else {
                continue;
            };
            let is_global = matches!(&self.container.root, Root::Global { name: own, .. } if own == name.word)
                && !name.is_attribute
                && name.steps == 0;
            let rebinds = !is_collection
                && statement.form != Form::InPlace
                && statement.target.as_ref().is_some_and(|(target, _)| target == name.word);
            let is_another_variable = is_global && rebinds && !python::binds_global(lines, index, name.word);
            if is_another_variable || python::is_in_docstring(lines, index) {
                continue;
            }
            (statement.named_steps, statement.last_line) =
                (name.steps as u32, (index + mention.code.lines) as u32);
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
        let keys =
            || below.iter().filter_map(|step| if let Step::Key(key) = step { Some(key) } else { None });
        prefer(&mut found, |store| keys().all(|key| store.source.replace('"', "'").contains(key)));
        // One value keeps more and more only if each is made from the one before.
        prefer(&mut found, |store| {
            !is_collection && store.statement.as_ref().is_some_and(|it| it.form != Form::Plain)
        });
        found.truncate(MOST_STORES);
        let is_keyed = self.container.steps.iter().any(|step| matches!(step, Step::Item | Step::Key(_)));
        let completed = |(place, mut store): (&Mention, Store)| {
            if let Some(statement) = &mut store.statement {
                let is_near = |other: &&Mention| {
                    other.text.0 == place.text.0
                        && other.index < place.index
                        && python::body_around(place.text.1, place.index).contains(&other.index)
                };
                let mut earlier = mentions.iter().filter(|_| !is_collection).filter(is_near);
                if let Some(form) =
                    earlier.find_map(|it| values::joins_earlier(&it.code, name.word, statement))
                {
                    statement.form = form;
                }
                statement.read_at = mentions::reading_lines(place, name.word, mentions);
                statement.first_read = mentions::first_read(place, name.word, mentions);
                statement.is_looked_up = below.is_empty() && mentions::looks_up(place, name.word, mentions);
                statement.uses = mentions::uses(place, name.word, mentions);
                let is_keyed =
                    is_keyed || statement.target.as_ref().is_some_and(|&(_, subscripts)| subscripts > 0);
                for value in statement.values.iter_mut().filter(|value| !value.has_call) {
                    value.is_mixed = place.may_vary(&value.text, is_keyed, self.texts);
                }
            }
            store
        };
        found.into_iter().map(completed).collect()
    }
}

fn prefer(stores: &mut Vec<(&Mention, Store)>, is_better: impl Fn(&Store) -> bool) {
    if stores.iter().any(|(_, store)| is_better(store)) {
        stores.retain(|(_, store)| is_better(store));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use vramtrace_capture::{Statement, Uses, Value};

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
        let found =
            stores(&Holder { root, steps: steps.to_vec() }, is_collection, &[], &[("train.py", &lines)])?;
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
        assert_eq!(lines_of(Some("Trainer.predict"), "outputs", &[], true), None);
        assert_eq!(lines_of(None, "kept", &[], true), Some(vec![]));
        assert_eq!(lines_of(None, "trainer", &[attribute("loop"), attribute("_predictions")], true), None);
    }

    /// The one statement of a program that stores to the global or attribute `x`.
    fn taken_apart(program: &str, steps: &[Step], is_collection: bool) -> Statement {
        let lines: Vec<String> = program.lines().map(str::to_owned).collect();
        let container =
            Holder { root: Root::Global { module: None, name: "x".into() }, steps: steps.to_vec() };
        let mut found = stores(&container, is_collection, &[], &[("train.py", &lines)]).unwrap();
        assert_eq!(found.len(), 1, "{program}");
        found.remove(0).statement.unwrap()
    }

    fn values(program: &str, steps: &[Step], is_collection: bool) -> Vec<String> {
        let root = || Root::Global { module: None, name: "x".into() };
        let shown =
            |value: Value| format!("{} = {}", Holder { root: root(), steps: value.steps }, value.text);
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
        assert_eq!(form("y = torch.cat([x, a], 1)\n  x = y.detach()"), Form::Joins { dim: 1 });
        assert_eq!(form("x.mul_(0.9).add_(a)"), Form::InPlace);
        assert_eq!(form("x[n:] = a"), Form::Updates);
        assert_eq!(form("x = torch.cat([x, a])"), Form::Joins { dim: 0 });
        assert_eq!(
            form("out, (x, c) = cell(a, (x, c))"),
            Form::Carries { targets: vec!["x".into(), "c".into()] }
        );
    }

    #[test]
    fn a_store_through_another_name_is_found() {
        let program = "def note(n, where):\n  where.append(a)\nx = []\nnote(1, x)";
        assert_eq!(values(program, &[], true), ["x[*] = a"]);
        let program =
            "def note(k):\n  own = x.setdefault(k, [])\n  own.append(a)\ndef other(own):\n  own.append(b)";
        let statement = taken_apart(program, &[Step::Item], true);
        assert_eq!((statement.named_steps, statement.container.as_deref()), (1, Some("own")));
    }

    #[test]
    fn a_functions_own_variable_is_not_the_global_of_that_name() {
        assert_eq!(values("def f():\n  x = own()\nfor a in b:\n  x = a", &[], false), ["x = a"]);
        assert_eq!(values("def f():\n  global n, x\n  x = a", &[], false), ["x = a"]);
    }

    #[test]
    fn a_state_is_first_read_by_a_whole_statement() {
        let first =
            |rest: &str| taken_apart(&format!("for a in b:\n{rest}\n  x = f(x)"), &[], false).first_read;
        assert_eq!(first("  y = g(x)"), Some(2));
        assert_eq!(first("  if a:\n    pass\n  else:\n    g(\n      x)"), Some(2));
        assert_eq!(first("  x = g(a)\n  y = g(x)"), None);
    }

    #[test]
    fn a_statement_stores_although_it_passes_the_container_on() {
        let program = "def step(before):\n  return [f(s) for s in before]\nfor a in b:\n  x = step(x)";
        assert_eq!(taken_apart(program, &[], true).form, Form::Carries { targets: vec!["x".into()] });
    }

    #[test]
    fn a_value_is_mixed_if_several_callers_give_it() {
        let is_mixed = |calls: &str| {
            taken_apart(&format!("def add(v):\n  x.append(v)\n{calls}"), &[], true).values[0].is_mixed
        };
        assert_eq!((is_mixed("add(loss)"), is_mixed("add(loss)\nadd(seconds)")), (false, true));
    }

    #[test]
    fn reads_tell_a_cache_from_a_log() {
        let reads =
            |rest: &str| taken_apart(&format!("x = []\nfor a in b:\n  x.append(a)\n{rest}"), &[], true).uses;
        assert_eq!(reads("  print(len(x), 'x')"), Uses::Never);
        assert_eq!(reads("print(f'{x[0].item()}')"), Uses::Elsewhere);
        assert_eq!(reads("  net(x[0])"), Uses::Meanwhile);
        assert_eq!(reads("def draw():\n  return random.sample(x, 4)"), Uses::Meanwhile);
    }

    #[test]
    fn a_librarys_attribute_is_not_the_users_of_the_same_name() {
        let lines = ["class Mine:", "  def add(self, a):", "    self.preds.append(a)"].map(str::to_owned);
        let root = Root::Global { module: None, name: "metric".into() };
        let container = Holder { root, steps: vec![Step::Attribute("preds".into())] };
        let count =
            |owner: &str| Some(stores(&container, true, &[owner.into()], &[("train.py", &lines)])?.len());
        assert_eq!((count("__main__.Mine"), count("torchmetrics.AUROC")), (Some(1), None));
    }

    proptest::proptest! {
        #[test]
        fn any_text_can_be_searched(
            program in r#"(x|x|é|\.append|\.setdefault|torch\.cat| = | for |def |K|\.add_|self\.|class |[\[\](){}'",:;=#+*\\ \n]){0,40}"#,
            is_collection: bool,
        ) {
            let lines: Vec<String> = program.lines().map(str::to_owned).collect();
            let container = Holder { root: Root::Global { module: None, name: "x".into() }, steps: Vec::new() };
            stores(&container, is_collection, &["lib.K".into()], &[("train.py", &lines)]);
        }
    }
}
