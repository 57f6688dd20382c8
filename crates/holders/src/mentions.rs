//! The places where the user's code has a container's name, and what they do with it.

use std::ops::Range;

use vramtrace_capture::{Store, Uses};

use crate::python::{self, Code, Text, is_letter};
use crate::values;

/// Calls that draw from a collection.
const DRAWS: [&str; 3] = ["sample(", "choice(", "choices("];
/// Each other name costs a search of the source.
const MOST_ALIASES: usize = 8;
const MOST_READS: usize = 16;

/// One name on the way to a container.
pub struct Name<'a> {
    pub word: &'a str,
    pub is_attribute: bool,
    /// The function whose variable it is.
    pub function: Option<&'a str>,
    /// How many of the container's steps lead to it.
    pub steps: usize,
}

/// A place where the user's code has a name.
pub struct Mention<'a> {
    pub text: Text<'a>,
    pub index: usize,
    /// The statement from this line on, and where the name is in it.
    pub code: Code,
    pub at: usize,
}

/// A variable or a parameter that is given the container.
pub struct Alias<'a> {
    pub word: String,
    /// How many of the container's steps lead to it.
    pub steps: usize,
    pub mentions: Vec<Mention<'a>>,
    /// The mention of the container's own name that gives it.
    given_by: usize,
}

pub fn of<'a>(name: &Name, texts: &[Text<'a>]) -> Vec<Mention<'a>> {
    let fits =
        |is_dotted: bool| if name.is_attribute { is_dotted } else { name.function.is_none() || !is_dotted };
    texts.iter().flat_map(|&text| within(text, 0..text.1.len(), name.word, fits)).collect()
}

/// `fits` is told whether a dot comes before the word.
fn within<'a>(
    text: Text<'a>,
    lines: Range<usize>,
    word: &str,
    fits: impl Fn(bool) -> bool,
) -> Vec<Mention<'a>> {
    let mut found = Vec::new();
    for index in lines.filter(|&index| text.1[index].contains(word)) {
        let line = &text.1[index];
        for at in python::places(line, word).filter(|&at| fits(line[..at].ends_with('.'))) {
            // The statement's text has no comments, so it may be shorter than the line.
            let (code, before) = (Code::at(text.1, index), &line[..at]);
            let is_code = code.mask().get(at..).is_some_and(|rest| rest.starts_with(word));
            let is_formatted = before.rfind('{') > before.rfind('}') && !before.contains('#');
            found.extend((is_code || is_formatted).then_some(Mention { text, index, code, at }));
        }
    }
    found
}

impl<'a> Mention<'a> {
    /// For `self.name`: the class that it is written in.
    pub fn class_of_self(&self) -> Option<&str> {
        let before = self.code.mask().get(..self.at)?.strip_suffix("self.")?;
        python::class_around(self.text.1, self.index).filter(|_| !before.ends_with(is_letter))
    }

    /// Whether a value's type may differ from one run of this statement to the next. `is_keyed` says that it stores
    /// under a key, as a logger of named values does.
    pub fn may_vary(&self, value: &str, is_keyed: bool, texts: &[Text]) -> bool {
        let (lines, index) = (self.text.1, self.index);
        let has =
            |word: &str| !word.is_empty() && word != "self" && python::places(value, word).next().is_some();
        let parameters =
            python::definition_around(lines, index).map_or_else(Vec::new, |at| python::parameters(lines, at));
        // The function's definition is one mention, and a single caller is another.
        let is_shared = python::function_around(lines, index).is_some_and(|function| {
            let all = texts.iter().flat_map(|(_, lines)| *lines);
            function == "__call__" || all.flat_map(|line| python::places(line, function)).nth(2).is_some()
        });
        let mut targets = python::loop_targets(lines, index).flat_map(|it| it.split(|c| !is_letter(c)));
        is_shared && parameters.iter().any(|name| name != "self")
            || is_keyed && (parameters.iter().any(|name| has(name)) || targets.any(has))
            || has("max")
            || has("min")
    }

    /// If the container is given to a variable or a parameter: that name, its scope, and the subscripts on the way.
    fn alias(&self, word: &str, texts: &[Text<'a>]) -> Option<(String, Text<'a>, Range<usize>, usize)> {
        let (mask, lines) = (self.code.mask(), self.text.1);
        let (mut rest, mut entered) = (mask.get(self.at..)?.strip_prefix(word)?, 0);
        while let Some(onward) = python::past_entry(rest) {
            (rest, entered) = (onward, entered + 1);
        }
        let before = mask[..python::start_of_chain(mask, self.at)].trim();
        if let Some(variable) =
            before.strip_suffix('=').map(str::trim).filter(|it| rest.is_empty() && it.chars().all(is_letter))
        {
            let scope = python::definition_around(lines, self.index)
                .map_or(0..lines.len(), |at| python::body_of(lines, at));
            return Some((variable.into(), self.text, scope, entered));
        }
        let is_open = |&at: &usize| python::depth(&before[at..]) == 1;
        let open = before
            .rmatch_indices('(')
            .map(|(at, _)| at)
            .find(is_open)
            .filter(|_| rest.starts_with([',', ')']))?;
        let (callee, earlier) = (before[..open].rsplit(|c| !is_letter(c)).next()?, &before[open + 1..]);
        let header = format!("def {callee}(");
        let (text, at) = texts
            .iter()
            .find_map(|&text| Some((text, text.1.iter().position(|it| it.contains(&header))?)))?;
        let parameter = match earlier.strip_suffix('=') {
            Some(keyword) => keyword.rsplit(|c| !is_letter(c)).next()?.into(),
            None if earlier.is_empty() || earlier.ends_with(',') => python::parameters(text.1, at)
                .into_iter()
                .filter(|it| it != "self" && it != "cls")
                .nth(python::items(earlier).len())?,
            None => return None,
        };
        Some((parameter, text, python::body_of(text.1, at), entered))
    }

    /// The computed subscript that follows the name.
    fn subscript(&self, word: &str) -> Option<&str> {
        let after = self.code.mask().get(self.at + word.len()..).filter(|after| after.starts_with('['))?;
        python::brackets(after).map(|(key, _)| key).filter(|key| key.starts_with(char::is_alphabetic))
    }

    fn uses(&self, word: &str, is_near: bool) -> Uses {
        let mask = self.code.mask();
        let Some(after) = mask.get(self.at + word.len()..) else { return Uses::Elsewhere };
        let (before, rest) = (&mask[..python::start_of_chain(mask, self.at)], python::past_subscripts(after));
        if python::places(rest, ".grad").next() == Some(0) || mask.contains("autograd.grad(") {
            return Uses::Differentiated;
        }
        let is_target = python::depth(before) == 0 && python::assignment(rest).is_some();
        let is_declared =
            ["del ", "global ", "nonlocal "].iter().any(|word| before.trim_start().starts_with(word));
        let is_filled = values::adding_method(rest).is_some_and(|method| method != "setdefault");
        if is_target || is_declared || is_filled || before.ends_with("len(") || rest.starts_with(".clear(") {
            return Uses::Never;
        }
        let is_looked_up = before.ends_with(" in ") && !before.contains("for ")
            || after.starts_with(".get(")
            || DRAWS.iter().any(|call| before.ends_with(call));
        let takes_latest = after[..after.len() - rest.len()].contains("[-");
        if is_looked_up || takes_latest || is_near { Uses::Meanwhile } else { Uses::Elsewhere }
    }
}

/// The other names that a name's mentions give to a container of `steps` steps, or to something on the way to it.
pub fn aliases<'a>(name: &Name, steps: usize, own: &[Mention<'a>], texts: &[Text<'a>]) -> Vec<Alias<'a>> {
    let alias = |(given_by, mention): (usize, &Mention<'a>)| {
        let (word, text, scope, entered) = mention.alias(name.word, texts)?;
        (name.steps + entered <= steps && !word.is_empty()).then_some(())?;
        let mentions = within(text, scope, &word, |is_dotted| !is_dotted);
        Some(Alias { word, steps: name.steps + entered, mentions, given_by })
    };
    own.iter().enumerate().filter_map(alias).take(MOST_ALIASES).collect()
}

impl Alias<'_> {
    pub fn is_given_by(&self, store: &Store, own: &[Mention]) -> bool {
        let mention = &own[self.given_by];
        mention.text.0 == store.file && mention.index + 1 == store.line as usize
    }

    /// Adds to a store through this alias what `own`, the mentions of the container's own name, do with it.
    pub fn store(&self, mut store: Store, word: &str, own: &[Mention]) -> Store {
        if let Some(statement) = &mut store.statement {
            statement.uses = statement.uses.max(uses(&own[self.given_by], word, own));
        }
        Store { is_direct: false, ..store }
    }
}

/// The lines of `store`'s file that read the container, with the body of each loop that goes through it.
pub fn reading_lines(store: &Mention, word: &str, mentions: &[Mention]) -> Vec<Range<u32>> {
    let reads = |it: &&Mention| {
        it.text.0 == store.text.0 && it.index != store.index && it.uses(word, false) != Uses::Never
    };
    let lines = |it: &Mention| {
        let end = python::body_of(it.text.1, it.index).end;
        it.index as u32 + 1..end.max(it.index + it.code.lines) as u32 + 1
    };
    mentions.iter().filter(reads).map(lines).take(MOST_READS).collect()
}

/// Whether code away from `store` takes one entry by a computed index or key.
pub fn looks_up(store: &Mention, word: &str, mentions: &[Mention]) -> bool {
    let near = python::body_around(store.text.1, store.index);
    let is_away = |it: &&Mention| it.text.0 != store.text.0 || !near.contains(&it.index);
    let takes_one = |it: &Mention| it.subscript(word).is_some_and(|key| !key.contains(':'));
    mentions.iter().filter(is_away).any(|it| takes_one(it) && it.uses(word, false) == Uses::Elsewhere)
}

/// The statement before `store` that each pass of its loop or function begins to read the container in.
pub fn first_read(store: &Mention, word: &str, mentions: &[Mention]) -> Option<u32> {
    let (lines, body) = (store.text.1, python::body_around(store.text.1, store.index));
    let first = mentions.iter().find(|it| it.text.0 == store.text.0 && body.contains(&it.index))?;
    let is_read = first.index < store.index && first.uses(word, true) != Uses::Never;
    is_read.then(|| python::statement_beside(lines, first.index, store.index) as u32 + 1)
}

/// What the other mentions of a container do with what `store` puts in it.
pub fn uses(store: &Mention, word: &str, mentions: &[Mention]) -> Uses {
    let (own, near) =
        (store.index..store.index + store.code.lines, python::body_around(store.text.1, store.index));
    let is_in = |lines: &Range<usize>, mention: &Mention| {
        mention.text.0 == store.text.0 && lines.contains(&mention.index)
    };
    let others = mentions.iter().filter(|mention| !is_in(&own, mention));
    let by_itself =
        if values::is_result_used(&store.code, store.at, word) { Uses::Meanwhile } else { Uses::Never };
    // Code that spells the same key as the store looks its entries up again, wherever that code is.
    let has_key =
        |mention: &Mention| store.subscript(word).is_some_and(|key| mention.subscript(word) == Some(key));
    others
        .map(|mention| mention.uses(word, is_in(&near, mention) || has_key(mention)))
        .fold(by_itself, Uses::max)
}
