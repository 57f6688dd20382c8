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

/// One line: `[VERDICT] FIELD:PATTERN`.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Entry {
    text: String,
    verdict: Option<Verdict>,
    field: Field,
    pattern: String,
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
        let text = decode(&bytes).ok_or_else(|| bad("not UTF-8 or UTF-16 text".into()))?;
        Self::parse(&text).map_err(|error| bad(error.0))
    }

    pub fn parse(text: &str) -> Result<Self, BadSuppressions> {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let lines = (1..).zip(text.split(['\n', '\r']).map(str::trim));
        let entries = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
        let entries = entries.map(|(number, line)| {
            Entry::parse(line).ok_or_else(|| {
                BadSuppressions(format!(
                    "line {number}: {line:?}: expected holder:, site:, function: or stack: and a pattern, \
                     optionally after leak, garbage or unfreed"
                ))
            })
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
    fn parse(line: &str) -> Option<Self> {
        let (head, pattern) = line.split_once(':')?;
        let mut words = head.split_whitespace().rev().map(str::to_ascii_lowercase);
        let field = match words.next()?.as_str() {
            "holder" => Field::Holder,
            "site" => Field::Site,
            "function" => Field::Function,
            "stack" => Field::Stack,
            _ => return None,
        };
        let verdict = match words.next() {
            Some(word) => Some(Verdict::ALL.into_iter().find(|v| v.is_alarm() && v.name() == word)?),
            None => None,
        };
        let pattern = pattern.trim();
        (words.next().is_none() && !pattern.is_empty()).then(|| Self {
            text: line.into(),
            verdict,
            field,
            pattern: pattern.into(),
        })
    }

    fn covers(&self, finding: &Finding, site: usize) -> bool {
        let site = finding.sites.get(site);
        let named = |name: &str| glob(&self.pattern, name);
        self.verdict.is_none_or(|verdict| verdict == finding.verdict)
            && match self.field {
                Field::Holder => {
                    let typed =
                        finding.path.as_ref().map(|path| path.prefix(paths::typed_steps(path)).to_string());
                    finding.holder.iter().chain(&typed).any(|holder| named(holder))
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
        let Some(file) = file else { return false };
        let mut tails = std::iter::once(file).chain(file.match_indices('/').map(|(at, _)| &file[at + 1..]));
        tails.any(|tail| {
            glob(&self.pattern, tail)
                || line.is_some_and(|line| glob(&self.pattern, &format!("{tail}:{line}")))
        })
    }
}

/// Windows editors save UTF-16 with a byte order mark.
fn decode(bytes: &[u8]) -> Option<String> {
    let unit: fn([u8; 2]) -> u16 = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return String::from_utf8(bytes.to_vec()).ok(),
    };
    String::from_utf16(&bytes.chunks_exact(2).map(|pair| unit([pair[0], pair[1]])).collect::<Vec<_>>()).ok()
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
