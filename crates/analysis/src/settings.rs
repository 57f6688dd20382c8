//! What the user may tell analysis: a threshold, and findings to let pass.

use std::path::Path;

use super::{Finding, Verdict, paths};

/// A suppressions file is written by hand; anything larger is some other file.
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// A process passes the gate while its alarms together hold less than this.
    pub leak_threshold: u64,
    pub suppressions: Suppressions,
}

impl Settings {
    /// Reads the suppressions file, if one is named.
    pub fn new(leak_threshold: u64, suppressions: Option<&Path>) -> Result<Self, BadSuppressions> {
        let suppressions = suppressions.map(Suppressions::read).transpose()?.unwrap_or_default();
        Ok(Self { leak_threshold, suppressions })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadSuppressions(String);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Suppressions(Vec<Entry>);

/// One line: `[VERDICT] FIELD:PATTERN` or `[VERDICT] FILE:LINE`, and perhaps a comment.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Entry {
    text: String,
    verdict: Option<Verdict>,
    field: Field,
    pattern: String,
    /// The pattern with what looks like a comment, since a holder's own name may hold ` #`.
    whole_pattern: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Field {
    Holder,
    Site,
    Function,
    Stack,
}

impl Suppressions {
    pub fn read(path: &Path) -> Result<Self, BadSuppressions> {
        use std::io::Read;

        let bad = |problem: String| BadSuppressions(format!("suppressions file {path:?}: {problem}"));
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| bad(error.to_string()))?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(bad("larger than the limit of 1 MiB".into()));
        }
        Self::parse(&vramtrace_capture::decode_text(&bytes)).map_err(|error| bad(error.0))
    }

    pub fn parse(text: &str) -> Result<Self, BadSuppressions> {
        let text = text.replace("\r\n", "\n");
        let lines = (1..).zip(text.split(['\n', '\r']).map(str::trim));
        let entries = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
        let entries = entries.map(|(number, line)| {
            Entry::parse(line)
                .map_err(|problem| BadSuppressions(format!("line {number}: {line:?}: {problem}")))
        });
        entries.collect::<Result<_, _>>().map(Self)
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// Marks an alarm that the entries cover, and notes in `used` each entry that had a part in it.
    ///
    /// Every site must be covered, so that a known leak cannot hide a new one with the same holder.
    pub(super) fn apply(&self, finding: &mut Finding, used: &mut [bool]) {
        if !finding.verdict.is_alarm() || self.0.is_empty() {
            return;
        }
        let mut matched = Vec::new();
        for site in 0..finding.sites.len().max(1) {
            let before = matched.len();
            matched.extend((0..self.0.len()).filter(|&entry| self.0[entry].covers(finding, site)));
            if matched.len() == before {
                return;
            }
        }
        finding.suppressed_by = Some(self.0[matched[0]].text.clone());
        for entry in matched {
            used[entry] = true;
        }
    }

    pub(super) fn unused(&self, used: &[bool]) -> Vec<String> {
        self.0.iter().zip(used).filter(|(_, used)| !**used).map(|(entry, _)| entry.text.clone()).collect()
    }
}

impl Entry {
    fn parse(line: &str) -> Result<Self, &'static str> {
        const EXPECTED: &str = "expected holder:, site:, function: or stack: and a pattern, or FILE:LINE, \
                                optionally after leak, garbage or unfreed";
        let text = without_comment(line);
        if text.contains(char::REPLACEMENT_CHARACTER) {
            return Err("not UTF-8 or UTF-16 text");
        }
        let (first_word, after) = line.split_once(char::is_whitespace).unwrap_or_default();
        let verdict =
            Verdict::ALL.into_iter().find(|it| it.is_alarm() && it.name().eq_ignore_ascii_case(first_word));
        let rest = if verdict.is_some() { after } else { line };
        let (head, tail) = rest.split_once(':').ok_or(EXPECTED)?;
        let (field, whole_pattern) = match head.trim().to_ascii_lowercase().as_str() {
            "holder" => (Field::Holder, tail),
            "site" => (Field::Site, tail),
            "function" => (Field::Function, tail),
            "stack" => (Field::Stack, tail),
            file if is_file_name(file) && without_comment(tail).parse::<u32>().is_ok() => (Field::Site, rest),
            _ => return Err(EXPECTED),
        };
        let pattern = without_comment(whole_pattern).trim_start();
        if pattern.is_empty() {
            return Err(EXPECTED);
        }
        let (pattern, whole_pattern) = (pattern.into(), whole_pattern.trim_start().into());
        Ok(Self { text: text.into(), verdict, field, pattern, whole_pattern })
    }

    fn covers(&self, finding: &Finding, site: usize) -> bool {
        let site = finding.sites.get(site);
        let named = |name: &str| glob(&self.pattern, name);
        self.verdict.is_none_or(|verdict| verdict == finding.verdict)
            && match self.field {
                Field::Holder => {
                    let typed =
                        finding.path.as_ref().map(|path| path.prefix(paths::typed_steps(path)).to_string());
                    finding
                        .holder
                        .iter()
                        .chain(&typed)
                        .any(|holder| named(holder) || glob(&self.whole_pattern, holder))
                }
                Field::Site => site.is_some_and(|site| self.names_place(site.file.as_deref(), site.line)),
                Field::Function => site.and_then(|site| site.function.as_deref()).is_some_and(named),
                Field::Stack => site.iter().flat_map(|site| &site.stack).any(|frame| {
                    named(&frame.function)
                        || self.names_place(frame.file.as_deref(), frame.line)
                        || self.names_place(frame.module.as_deref(), None)
                }),
            }
    }

    /// The pattern may give any tail of the path, with or without the line.
    fn names_place(&self, file: Option<&str>, line: Option<u32>) -> bool {
        let Some(file) = file.map(without_dots) else { return false };
        let pattern = without_dots(&self.pattern);
        let mut tails = std::iter::once(&*file).chain(file.match_indices('/').map(|(at, _)| &file[at + 1..]));
        tails.any(|tail| {
            glob(&pattern, tail) || line.is_some_and(|line| glob(&pattern, &format!("{tail}:{line}")))
        })
    }
}

/// A comment begins at a `#` that follows white space. Others are part of a name, as in `{lambda()#1}`.
fn without_comment(line: &str) -> &str {
    let mut comments = line.match_indices('#').map(|(at, _)| &line[..at]);
    comments.find(|before| before.ends_with(char::is_whitespace)).unwrap_or(line).trim_end()
}

/// Anything else before a colon is more likely a misspelt field.
fn is_file_name(text: &str) -> bool {
    text.contains(['.', '/']) && !text.contains(char::is_whitespace)
}

/// A path with its `.` and `..` resolved. Leading ones are dropped, which leaves a tail of the full path.
fn without_dots(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "." => {}
            ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    parts.join("/")
}

/// Whether the whole of `text` fits `pattern`, in which `*` stands for any text.
fn glob(pattern: &str, text: &str) -> bool {
    let mut pieces = pattern.split('*');
    let Some(mut rest) = text.strip_prefix(pieces.next().unwrap_or_default()) else { return false };
    let Some(last) = pieces.next_back() else { return rest.is_empty() };
    for piece in pieces {
        let Some((_, after)) = rest.split_once(piece) else { return false };
        rest = after;
    }
    rest.ends_with(last)
}
