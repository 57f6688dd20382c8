//! As much of Python's syntax as it takes to find a statement and cut it up. Any text may be given.

use std::ops::Range;

const MOST_LINES: usize = 40;

/// A source file: its path and its lines.
pub type Text<'a> = (&'a str, &'a [String]);

/// A statement on one line, with no comments.
pub struct Code {
    text: String,
    /// The same bytes, but with `?` for those inside quotes.
    mask: String,
    /// How many lines of the file it takes.
    pub lines: usize,
}

impl Code {
    /// From the start of a line to where the brackets that it opens are closed.
    pub fn at(lines: &[String], index: usize) -> Self {
        let mut code = Self { text: String::new(), mask: String::new(), lines: 0 };
        for line in lines[index..].iter().take(MOST_LINES) {
            let is_spaced =
                !code.mask.ends_with(['(', '[', '{']) && !line.trim_start().starts_with([')', ']', '}']);
            code.push(if code.lines > 0 && is_spaced { " " } else { "" });
            code.push(if code.lines > 0 { line.trim_start() } else { line });
            code.lines += 1;
            let goes_on = code.mask.trim_end().ends_with('\\');
            let length = code.mask.trim_end().trim_end_matches('\\').len();
            code.text.truncate(length);
            code.mask.truncate(length);
            if depth(&code.mask) <= 0 && !goes_on {
                break;
            }
        }
        code
    }

    fn push(&mut self, line: &str) {
        let (mut quote, mut is_escaped) = (None, false);
        for c in line.chars() {
            let is_inside = quote.is_some_and(|open| c != open || is_escaped);
            match quote {
                None if c == '#' => break,
                None => quote = ['\'', '"'].contains(&c).then_some(c),
                Some(_) if is_inside => is_escaped = c == '\\' && !is_escaped,
                Some(_) => quote = None,
            }
            self.text.push(c);
            match is_inside {
                true => self.mask.extend(std::iter::repeat_n('?', c.len_utf8())),
                false => self.mask.push(c),
            }
        }
    }

    pub fn mask(&self) -> &str {
        &self.mask
    }

    /// The real text of a part of the mask.
    pub fn text(&self, part: &str) -> &str {
        let start = (part.as_ptr() as usize).wrapping_sub(self.mask.as_ptr() as usize);
        self.text.get(start..start.saturating_add(part.len())).unwrap_or_default()
    }
}

pub fn is_letter(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Where some code has a word, and not merely a longer one.
pub fn places<'a>(code: &'a str, word: &'a str) -> impl Iterator<Item = usize> + 'a {
    let is_whole =
        |&at: &usize| !code[..at].ends_with(is_letter) && !code[at + word.len()..].starts_with(is_letter);
    code.match_indices(word).map(|(at, _)| at).filter(is_whole)
}

fn opening(c: char) -> i32 {
    i32::from("([{".contains(c)) - i32::from(")]}".contains(c))
}

/// How much deeper in brackets the end of some code is than its start.
pub fn depth(code: &str) -> i32 {
    code.chars().map(opening).sum()
}

/// The characters that are in no brackets, and the outermost brackets themselves.
pub fn outside(code: &str) -> impl Iterator<Item = (usize, char)> {
    let mut open = 0;
    code.char_indices().filter(move |&(_, c)| {
        let before = open;
        open += opening(c);
        before.min(open) <= 0
    })
}

/// The code on each side of the first `mark` that is in no brackets.
pub fn split_once<'a>(code: &'a str, mark: &str) -> Option<(&'a str, &'a str)> {
    let (at, _) = outside(code).find(|&(at, _)| code[at..].starts_with(mark))?;
    Some((code[..at].trim(), code[at + mark.len()..].trim()))
}

/// The parts between commas.
pub fn items(mut code: &str) -> Vec<&str> {
    let mut found = Vec::new();
    while let Some((item, rest)) = split_once(code, ",") {
        found.push(item);
        code = rest;
    }
    found.extend(Some(code.trim()).filter(|last| !last.is_empty()));
    found
}

/// What is inside the brackets that `code` begins with, and what follows them.
pub fn brackets(code: &str) -> Option<(&str, &str)> {
    let (end, _) = outside(code).nth(1).filter(|_| code.starts_with(['(', '[', '{']))?;
    Some((&code[1..end], &code[end + 1..]))
}

/// What follows a subscript, or a `.setdefault(...)` or `.get(...)` that stands for one.
pub fn past_entry(code: &str) -> Option<&str> {
    let call = [".setdefault", ".get"]
        .iter()
        .find_map(|name| code.strip_prefix(name).filter(|it| it.starts_with('(')));
    brackets(call.or(code.starts_with('[').then_some(code))?).map(|(_, rest)| rest)
}

pub fn past_subscripts(mut code: &str) -> &str {
    while let Some((_, rest)) = brackets(code).filter(|_| code.starts_with('[')) {
        code = rest;
    }
    code
}

/// Where the chain of names, calls and subscripts that goes on at `at` begins.
pub fn start_of_chain(code: &str, at: usize) -> usize {
    let mut open = 0;
    let end = code[..at].char_indices().rev().find(|&(_, c)| {
        let before = open;
        open -= opening(c);
        before == 0 && open <= 0 && !is_letter(c) && c != '.'
    });
    end.map_or(0, |(at, c)| at + c.len_utf8())
}

/// The code before a `=`, and after it. Other targets and the operator of `+=` are part of the first.
pub fn assignment(code: &str) -> Option<(&str, &str)> {
    let (before, value) = split_once(code, "=")?;
    let is_comparison = value.starts_with('=') || before.ends_with(['<', '>', '!', ':']);
    let goes_on = before.is_empty() || before.starts_with([',', ')', ':']) || before.len() == 1;
    (goes_on && !is_comparison).then_some((before, value))
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

fn is_statement(line: &str) -> bool {
    !line.trim().is_empty() && !line.trim_start().starts_with(['#', ')'])
}

/// The lines that begin the blocks around one, innermost first. By indentation, which is exact for Python.
fn headers(lines: &[String], index: usize) -> impl Iterator<Item = (usize, &str)> {
    let mut inner = indent(&lines[index]);
    (0..index)
        .rev()
        .map_while(move |at| {
            let (line, was_inside) = (&lines[at], inner > 0);
            let is_header = is_statement(line) && indent(line) < inner;
            inner = if is_header { indent(line) } else { inner };
            let statement = line.trim_start();
            was_inside.then(|| is_header.then(|| (at, statement.strip_prefix("async ").unwrap_or(statement))))
        })
        .flatten()
}

pub fn function_around(lines: &[String], index: usize) -> Option<&str> {
    headers(lines, index).find_map(|(_, header)| header.strip_prefix("def "))?.split(|c| !is_letter(c)).next()
}

pub fn class_around(lines: &[String], index: usize) -> Option<&str> {
    headers(lines, index)
        .find_map(|(_, header)| header.strip_prefix("class "))?
        .split(|c| !is_letter(c))
        .next()
}

/// The line of the `def` around one.
pub fn definition_around(lines: &[String], index: usize) -> Option<usize> {
    headers(lines, index).find(|(_, header)| header.starts_with("def ")).map(|(at, _)| at)
}

/// Whether an assignment to `name` at a line binds the module's variable, and not a function's own.
pub fn binds_global(lines: &[String], index: usize, name: &str) -> bool {
    let declares = |line: &String| {
        let names = line.trim_start().strip_prefix("global ");
        names.is_some_and(|names| names.split(|c| !is_letter(c)).any(|word| word == name))
    };
    definition_around(lines, index).is_none_or(|at| lines[body_of(lines, at)].iter().any(declares))
}

/// The names of the parameters of the `def` at a line.
pub fn parameters(lines: &[String], index: usize) -> Vec<String> {
    let code = Code::at(lines, index);
    let list = code.mask().find('(').and_then(|at| brackets(&code.mask()[at..])).map_or("", |(list, _)| list);
    let name = |item: &str| item.trim_start_matches('*').split(|c| !is_letter(c)).next().map(str::to_owned);
    items(list).into_iter().filter_map(name).collect()
}

/// The targets of the `for` loops around a line, as they are written.
pub fn loop_targets(lines: &[String], index: usize) -> impl Iterator<Item = &str> {
    headers(lines, index).filter_map(|(_, header)| Some(header.strip_prefix("for ")?.split_once(" in ")?.0))
}

/// The lines of the innermost loop or function around one.
pub fn body_around(lines: &[String], index: usize) -> Range<usize> {
    let repeats =
        |(_, header): &(usize, &str)| ["for ", "while ", "def "].iter().any(|it| header.starts_with(it));
    let Some((at, _)) = headers(lines, index).find(repeats) else { return index..index };
    body_of(lines, at)
}

/// The start of the statement around a line that is nested no deeper than the line `other`.
pub fn statement_beside(lines: &[String], index: usize, other: usize) -> usize {
    let begins = |&at: &usize| {
        let word = lines[at].trim_start().split(|c| !is_letter(c)).next();
        is_statement(&lines[at])
            && indent(&lines[at]) <= indent(&lines[other])
            && !matches!(word, Some("elif" | "else" | "except" | "finally"))
    };
    (0..=index).rfind(begins).unwrap_or(index)
}

/// The lines of the block that begins at a line.
pub fn body_of(lines: &[String], header: usize) -> Range<usize> {
    let is_past =
        |&next: &usize| is_statement(&lines[next]) && indent(&lines[next]) <= indent(&lines[header]);
    header + 1..(header + 1..lines.len()).find(is_past).unwrap_or(lines.len())
}

pub fn is_in_docstring(lines: &[String], index: usize) -> bool {
    let quotes = lines[..index].iter().map(|line| line.matches("\"\"\"").count());
    quotes.sum::<usize>() % 2 == 1
}

/// Whether there is a class or a function of this name.
pub fn defines(texts: &[Text], name: &str) -> bool {
    let mut lines = texts.iter().flat_map(|(_, lines)| *lines);
    lines.any(|line| {
        let rest =
            ["class ", "def ", "async def "].iter().find_map(|word| line.trim_start().strip_prefix(word));
        rest.and_then(|rest| rest.split(|c| !is_letter(c)).next()) == Some(name)
    })
}
