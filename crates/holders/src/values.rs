//! Takes a storing statement apart: what it stores, and where each part of that comes to lie.

use vramtrace_capture::{Form, Statement, Step, Value};

use crate::python::{self, Code, brackets, depth, is_letter, items, split_once};

/// Methods that store their last argument, and methods that store its entries.
const ADDING: [&str; 8] =
    ["append", "appendleft", "insert", "add", "put", "put_nowait", "setdefault", "push"];
const EXTENDING: [&str; 3] = ["extend", "extendleft", "update"];
const JOINING: [&str; 4] = ["cat(", "concat(", "concatenate(", "vstack("];
/// Built-in functions that take numbers and tensors alike, and may be called twice.
const PURE: [&str; 5] = ["max", "min", "sum", "abs", "len"];
const MOST_VALUES: usize = 24;
const LONGEST_VALUE: usize = 240;

/// A name in a statement that may store to a container.
pub struct Target<'a> {
    pub code: &'a Code,
    pub at: usize,
    pub word: &'a str,
    /// The steps from the name to the container.
    pub below: &'a [Step],
    pub is_collection: bool,
}

/// The storing method whose call `code` begins with.
pub fn adding_method(code: &str) -> Option<&str> {
    let (method, _) = code.strip_prefix('.')?.split_once('(')?;
    (ADDING.contains(&method) || EXTENDING.contains(&method)).then_some(method)
}

/// Whether what is stored also goes elsewhere, as in `out = cache[key] = f(x)` and `return cache.setdefault(...)`.
pub fn is_result_used(code: &Code, at: usize, word: &str) -> bool {
    let mask = code.mask();
    let after = mask.get(at + word.len()..).unwrap_or_default();
    let is_emptily_set = [", [])", ", {})"].iter().any(|end| after.ends_with(end));
    let before = mask[..python::start_of_chain(mask, at)].trim_end();
    let signs = python::outside(mask).filter(|&(at, _)| mask[at..].starts_with(" = "));
    (before.ends_with('=') || before.ends_with("return")) && !is_emptily_set || signs.count() > 1
}

/// `None` if the statement does not store to the container. `function` gives the name of the one around it.
pub fn statement<'a>(target: &Target, function: impl Fn() -> Option<&'a str>) -> Option<Statement> {
    let Target { code, at, word, below, is_collection } = *target;
    let mask = code.mask();
    let mut rest = mask.get(at..)?.strip_prefix(word)?;
    let start = python::start_of_chain(mask, at);
    let written = |rest: &str| &mask[start..mask.len() - rest.len()];
    // The text up to each subscript. `.setdefault(key, [])` is one too, if a method follows it.
    let mut levels = vec![written(rest)];
    while let Some(onward) =
        python::past_entry(rest).filter(|on| rest.starts_with('[') || on.starts_with(['.', '[']))
    {
        rest = onward;
        levels.push(written(rest));
    }
    // Past a container that is no collection, a subscript is a part of a tensor.
    let entered = (levels.len() - 1).min(if is_collection { usize::MAX } else { below.len() });
    let is_of_value = !is_collection || entered > below.len();
    let mut parts = Parts { code, steps: vec![Step::Item; entered], values: Vec::new() };
    let (mut form, mut target) = (Form::Plain, Some((code.text(levels[entered]).to_owned(), entered as u32)));
    if let Some(method) = adding_method(rest) {
        is_collection.then_some(())?;
        target = None;
        // A queue keeps its entries in an attribute.
        parts.steps.extend(below.iter().filter(|step| matches!(step, Step::Attribute(_))).cloned());
        parts.steps.extend(ADDING.contains(&method).then_some(Step::Item));
        let arguments =
            brackets(&rest[method.len() + 1..]).map_or_else(Vec::new, |(inside, _)| items(inside));
        let place = usize::from(["insert", "setdefault"].contains(&method));
        arguments.get(place).filter(|it| keyword(it).is_none()).inspect(|value| parts.add(value));
    } else if is_of_value && changes_in_place(rest) {
        form = Form::InPlace;
    } else {
        let (before, whole) = (&mask[..start], written(rest));
        let (between, value) = python::assignment(rest)?;
        let targets = &mask[..mask.len() - rest.len() + python::outside(rest).find(|&(_, c)| c == '=')?.0];
        // Inside brackets a `=` gives an argument, and on a line of its own that ends in a comma too.
        if depth(targets) != 0 || before.trim_start().starts_with("def ") || mask.ends_with(',') {
            return None;
        }
        // Past `;`, or the `:` of a block, the sign is another statement's. That of an annotation is not.
        if between.contains(';') || split_once(between, ":").is_some() && !before.trim().is_empty() {
            return None;
        }
        let value = split_once(value, ";").map_or(value, |(first, _)| first);
        let has_itself = python::places(value, word).next().is_some();
        let is_update = ["+", "-", "*", "|"].contains(&between);
        let stores = match (is_update || levels.len() > 1, is_collection) {
            (true, _) => true,
            (false, true) => has_itself || python::places(value, "for").next().is_some(),
            // A first value is no leak.
            (false, false) => {
                mask.starts_with(char::is_whitespace) && is_computed(value) && function() != Some("__init__")
            }
        };
        stores.then_some(())?;
        let targets =
            split_once(before, ":").and(split_once(targets, ":")).map_or(targets.trim(), |(_, it)| it);
        let mut own = own_value(targets, whole, value);
        if is_of_value && (is_update || has_itself || entered + 1 < levels.len()) {
            form = Form::Updates;
        }
        if !is_update && has_itself {
            own = own.map(|value| added(value, whole).unwrap_or(value));
            form = joins(own, word)
                .or_else(|| carries(code, targets, own.unwrap_or(value), word))
                .unwrap_or(form);
        }
        own.inspect(|value| parts.add(value));
    }
    let container =
        levels.get(below.len()).filter(|_| !below.iter().any(|it| matches!(it, Step::Attribute(_))));
    let container = container.map(|written| code.text(written).into());
    Some(Statement { form, container, target, values: parts.values, ..Statement::default() })
}

/// Whether `code` begins with a chain of PyTorch's in-place methods, such as `.mul_(0.9).add_(x)`, that is given a
/// variable.
fn changes_in_place(code: &str) -> bool {
    let Some((method, _)) = code.strip_prefix('.').and_then(|call| call.split_once('(')) else {
        return false;
    };
    let call = brackets(&code[method.len() + 1..])
        .filter(|_| method.ends_with('_') && method.chars().all(is_letter));
    call.is_some_and(|(given, rest)| is_computed(given) || changes_in_place(rest))
}

fn is_computed(value: &str) -> bool {
    let is_name = |word: &str| word.starts_with(|c: char| c.is_alphabetic() || c == '_');
    value.split(|c| !is_letter(c)).any(|word| is_name(word) && !["None", "True", "False"].contains(&word))
}

/// The part of an assignment's value that goes to one target.
fn own_value<'a>(targets: &str, target: &str, mut value: &'a str) -> Option<&'a str> {
    while let Some((_, last)) = split_once(value, " = ") {
        value = last;
    }
    let (targets, values) = (items(targets), items(value));
    match targets.len() {
        1 => (values.len() == 1).then_some(value),
        count => values
            .get(targets.iter().position(|it| *it == target)?)
            .copied()
            .filter(|_| values.len() == count),
    }
}

/// `b` of `a + b`, if `a` is the target.
fn added<'a>(value: &'a str, target: &str) -> Option<&'a str> {
    let rest = value.strip_prefix(target)?.trim_start().strip_prefix('+')?.trim_start();
    (python::places(rest, target).next().is_none() && split_once(rest, " if ").is_none()).then_some(rest)
}

/// The join in `earlier`, if that gives a variable the container's value and more, and `stored` is made from it.
pub fn joins_earlier(earlier: &Code, word: &str, stored: &Statement) -> Option<Form> {
    let (variable, value) = split_once(earlier.mask(), " = ")?;
    python::places(&stored.values.first()?.text, variable.trim()).next()?;
    joins(Some(value), word)
}

fn joins(value: Option<&str>, word: &str) -> Option<Form> {
    let value = value?;
    let call = JOINING.iter().find_map(|name| Some(value.find(&format!(".{name}"))? + name.len()))?;
    let (arguments, after) = brackets(&value[call..])?;
    let arguments = items(arguments);
    python::places(arguments.first()?, word)
        .next()
        .filter(|_| depth(&value[..call]) == 0 && !after.starts_with('['))?;
    let dim = arguments.get(1).map_or(Some(0), |it| keyword(it).map_or(*it, |(_, dim)| dim).parse().ok())?;
    Some(Form::Joins { dim })
}

/// The targets that are also arguments of a call in the value, if `word` is in one.
fn carries(code: &Code, targets: &str, value: &str, word: &str) -> Option<Form> {
    let is_passed = |name: &str| python::places(value, name).any(|at| depth(&value[..at]) > 0);
    let targets: Vec<String> =
        unpacked(targets).into_iter().filter(|name| is_passed(name)).map(|name| code.text(name).into()).collect();
    (is_passed(word) && !targets.is_empty()).then_some(Form::Carries { targets })
}

/// The single targets of `out, (h, states[f(k)])`.
fn unpacked(targets: &str) -> Vec<&str> {
    let (mut left, mut single) = (items(targets), Vec::new());
    while let Some(target) = left.pop() {
        match brackets(target) {
            Some((inside, "")) => left.extend(items(inside)),
            _ => single.insert(0, target),
        }
    }
    single
}

/// The name and the value of `name=value`.
fn keyword(argument: &str) -> Option<(&str, &str)> {
    split_once(argument, "=").filter(|(name, value)| name.chars().all(is_letter) && !value.starts_with('='))
}

struct Parts<'a> {
    code: &'a Code,
    steps: Vec<Step>,
    values: Vec<Value>,
}

impl Parts<'_> {
    fn add(&mut self, value: &str) {
        if self.values.len() >= MOST_VALUES || value.starts_with('*') {
            return;
        }
        if let Some((element, _)) = split_once(value, " for ") {
            return self.add_at(Step::Item, element);
        }
        if value.len() <= LONGEST_VALUE {
            let is_primary = python::outside(value).all(|(_, c)| is_letter(c) || ".()[]{}".contains(c));
            let is_call = |(at, _)| {
                let callee = &value[python::start_of_chain(value, at)..at];
                !callee.is_empty() && !PURE.contains(&callee)
            };
            let has_call = value.match_indices('(').any(is_call);
            let (steps, text) = (self.steps.clone(), self.code.text(value).into());
            self.values.push(Value { steps, text, is_primary, has_call, is_mixed: false });
        }
        let (callee, open) = value.split_at(value.find(|c| !is_letter(c) && c != '.').unwrap_or(value.len()));
        let Some((inside, "")) = brackets(open) else { return };
        let is_class = callee.rsplit('.').next().is_some_and(|name| name.starts_with(char::is_uppercase));
        if callee == "dict" || is_class {
            for (name, value) in
                items(inside).into_iter().filter_map(keyword).filter(|_| open.starts_with('('))
            {
                let step =
                    if is_class { Step::Attribute(name.into()) } else { Step::Key(format!("'{name}'")) };
                self.add_at(step, value);
            }
        } else if callee.is_empty() {
            self.add_entries(open, inside);
        }
    }

    /// Those of a list, tuple or dictionary that is written out.
    fn add_entries(&mut self, literal: &str, inside: &str) {
        if let Some((element, _)) = split_once(inside, " for ") {
            let value = split_once(element, ":").filter(|_| literal.starts_with('{'));
            return self.add_at(Step::Item, value.map_or(element, |(_, value)| value));
        }
        let entries = items(inside);
        for (index, entry) in (0..).zip(&entries) {
            match split_once(entry, ":").filter(|_| literal.starts_with('{')) {
                Some((key, value)) if key.starts_with(['\'', '"']) => {
                    self.add_at(Step::Key(self.code.text(key).replace('"', "'")), value)
                }
                Some((_, value)) if entries.len() == 1 => self.add_at(Step::Item, value),
                None if literal.starts_with('[') && entries.len() == 1 => self.add_at(Step::Item, entry),
                None if literal.starts_with('(') && split_once(inside, ",").is_some() => {
                    self.add_at(Step::Index(index), entry)
                }
                _ => {}
            }
        }
    }

    fn add_at(&mut self, step: Step, value: &str) {
        self.steps.push(step);
        self.add(value);
        self.steps.pop();
    }
}
