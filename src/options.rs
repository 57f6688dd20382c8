//! The `VRAMTRACE_*` variables that the shim and the library read.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::OnceLock;

/// The folder for captures when the shim is given none.
pub const DEFAULT_OUTPUT: &str = "vramtrace-out";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{name}={value:?}: {problem}")]
pub struct BadValue {
    name: &'static str,
    value: String,
    problem: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    /// `VRAMTRACE_RECORD`: off leaves only the allocator.
    pub record: bool,
    /// `VRAMTRACE_OUTPUT`: the folder for captures.
    pub output: Option<PathBuf>,
    /// `VRAMTRACE_REPORT`: print the report at exit. `vramtrace run` turns it off, as it prints its own.
    pub report: bool,
    /// `VRAMTRACE_SERVE`
    pub serve: bool,
    /// `VRAMTRACE_HOST`
    pub host: bool,
    /// `VRAMTRACE_GUARD`
    pub guard: bool,
    /// `VRAMTRACE_FAIL_ON_LEAK`
    pub fail_on_leak: bool,
    /// `VRAMTRACE_LEAK_THRESHOLD`: smaller leaks do not fail the run.
    pub leak_threshold: u64,
    /// `VRAMTRACE_SUPPRESSIONS`
    pub suppressions: Option<PathBuf>,
    /// `VRAMTRACE_USER_PACKAGES`: installed Python packages that are the user's own code.
    pub user_packages: Vec<String>,
}

impl Options {
    /// The options that `variable` gives, with the default in place of each bad value.
    pub fn parse(variable: impl Fn(&str) -> Option<OsString>) -> (Self, Vec<BadValue>) {
        let mut reader = Reader { variable: &variable, bad: Vec::new() };
        let options = Self {
            record: reader.parsed("VRAMTRACE_RECORD", parse_switch, true),
            output: reader.value("VRAMTRACE_OUTPUT").map(PathBuf::from),
            report: reader.parsed("VRAMTRACE_REPORT", parse_switch, true),
            serve: reader.parsed("VRAMTRACE_SERVE", parse_switch, false),
            host: reader.parsed("VRAMTRACE_HOST", parse_switch, false),
            guard: reader.parsed("VRAMTRACE_GUARD", parse_switch, false),
            fail_on_leak: reader.parsed("VRAMTRACE_FAIL_ON_LEAK", parse_switch, false),
            leak_threshold: reader.parsed("VRAMTRACE_LEAK_THRESHOLD", parse_size, 0),
            suppressions: reader.value("VRAMTRACE_SUPPRESSIONS").map(PathBuf::from),
            user_packages: reader.parsed("VRAMTRACE_USER_PACKAGES", parse_packages, Vec::new()),
        };
        (options, reader.bad)
    }

    /// This process's options.
    #[inline]
    pub fn get() -> &'static Self {
        &from_environment().0
    }

    /// The variables that [`get`](Self::get) could not use.
    pub(crate) fn bad_values() -> &'static [BadValue] {
        &from_environment().1
    }
}

fn from_environment() -> &'static (Options, Vec<BadValue>) {
    static READ: OnceLock<(Options, Vec<BadValue>)> = OnceLock::new();
    READ.get_or_init(|| {
        let (mut options, bad) = Options::parse(|name| std::env::var_os(name));
        // The file is read at exit, when the program may be in another folder.
        options.suppressions = options.suppressions.map(|path| std::path::absolute(&path).unwrap_or(path));
        (options, bad)
    })
}

struct Reader<'a> {
    variable: &'a dyn Fn(&str) -> Option<OsString>,
    bad: Vec<BadValue>,
}

impl Reader<'_> {
    fn value(&self, name: &str) -> Option<OsString> {
        (self.variable)(name).filter(|value| !value.is_empty())
    }

    fn parsed<T>(&mut self, name: &'static str, parse: fn(&str) -> Result<T, String>, default: T) -> T {
        let Some(value) = self.value(name) else { return default };
        let value = value.to_string_lossy().into_owned();
        parse(&value).unwrap_or_else(|problem| {
            self.bad.push(BadValue { name, value, problem });
            default
        })
    }
}

pub fn parse_switch(text: &str) -> Result<bool, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "1" | "on" | "true" | "yes" => Ok(true),
        "0" | "off" | "false" | "no" => Ok(false),
        _ => Err("expected on or off".into()),
    }
}

/// The names by which packages are imported, with commas or spaces between them.
fn parse_packages(text: &str) -> Result<Vec<String>, String> {
    let names = text.split([',', ' ']).filter(|name| !name.is_empty()).map(|name| name.replace('-', "_"));
    let checked = |name: String| name.chars().all(|c| c.is_alphanumeric() || c == '_').then_some(name);
    names
        .map(checked)
        .collect::<Option<_>>()
        .ok_or_else(|| "expected the names of top-level packages, such as myproject,mylib".into())
}

/// A size as people type it: `2GiB`, `2 gb`, `2G`, `1.5m`, `4096`. All units are powers of 1,024.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let expected = || "expected a size such as 512KiB, 1.5 GB or 2G".to_owned();
    let text = text.trim().replace('_', "").to_ascii_lowercase();
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let shift = match unit.trim() {
        "" | "b" | "byte" | "bytes" => 0,
        "k" | "kb" | "ki" | "kib" => 10,
        "m" | "mb" | "mi" | "mib" => 20,
        "g" | "gb" | "gi" | "gib" => 30,
        "t" | "tb" | "ti" | "tib" => 40,
        _ => return Err(expected()),
    };
    let too_large = || "that size is too large".to_owned();
    if let Ok(whole) = number.parse::<u64>() {
        return whole.checked_mul(1 << shift).ok_or_else(too_large);
    }
    let bytes = number.parse::<f64>().map_err(|_| expected())? * (1u64 << shift) as f64;
    if bytes < u64::MAX as f64 { Ok(bytes.round() as u64) } else { Err(too_large()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_people_type_them() {
        for text in ["2GiB", "2 gb", "2G", " 2048 MiB ", "2.0g", "2_147_483_648"] {
            assert_eq!(parse_size(text), Ok(2 << 30), "{text}");
        }
        for text in ["", "G", "-1", "2 parsecs", "1.2.3", "99999999999T", "1e3"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_bad_value_is_named_and_leaves_the_default() {
        let (options, bad) = Options::parse(|name| match name {
            "VRAMTRACE_RECORD" => Some("maybe\n".into()),
            "VRAMTRACE_SERVE" => Some("YES".into()),
            _ => None,
        });
        assert!(options.record && options.serve);
        let lines: Vec<_> = bad.iter().map(BadValue::to_string).collect();
        assert_eq!(lines, [r#"VRAMTRACE_RECORD="maybe\n": expected on or off"#]);
    }
}
