//! Source files: the text of a line, and the loops around it.
//!
//! Loops are found by indentation, which is exact for Python and right for formatted Rust and C++.

use std::path::Path;

const MAX_FILE_BYTES: u64 = 8 << 20;
const MAX_LINE_CHARS: usize = 240;
/// A snapshot or capture may name any file, and only program text belongs in a report.
const EXTENSIONS: &[&str] = &[
    "py", "pyx", "rs", "c", "h", "cc", "cpp", "cxx", "hh", "hpp", "cu", "cuh", "inl", "tcc", "go", "zig",
    "jl",
];

pub struct Source {
    lines: Vec<String>,
}

impl Source {
    pub fn read(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
            return None;
        }
        let bytes = std::fs::read(path).ok()?;
        let is_program = path.extension().is_some_and(|end| EXTENSIONS.iter().any(|known| end == *known));
        (is_program || bytes.starts_with(b"#!")).then(|| Self::new(&vramtrace_capture::decode_text(&bytes)))
    }

    pub fn new(text: &str) -> Self {
        Self { lines: text.lines().map(str::to_owned).collect() }
    }

    pub fn lines(&self) -> &[String] {
        &self.lines
    }

    /// Whether an expression could begin and end at these columns of a line. An edit that moved the line seldom
    /// leaves that true.
    pub fn has_expression(&self, line: u32, (start, end): (Option<usize>, Option<usize>)) -> bool {
        let Some(text) = (line as usize).checked_sub(1).and_then(|index| self.lines.get(index)) else {
            return false;
        };
        let is_letter =
            |at: Option<&u8>| at.is_some_and(|byte| byte.is_ascii_alphanumeric() || *byte == b'_');
        let bytes = text.as_bytes();
        let is_edge =
            |at: usize| at <= bytes.len() && !(is_letter(bytes[..at].last()) && is_letter(bytes.get(at)));
        start.is_none_or(|at| is_edge(at) && bytes.get(at).is_some_and(|byte| !byte.is_ascii_whitespace()))
            && end.is_none_or(|at| {
                is_edge(at) && bytes[..at].last().is_some_and(|byte| !b" \t(,.=".contains(byte))
            })
    }

    pub fn text(&self, line: u32) -> Option<String> {
        let text = self.lines.get((line as usize).checked_sub(1)?)?;
        Some(text.trim().chars().take(MAX_LINE_CHARS).collect())
    }

    /// The lines of the loop statements around a line, outermost first. A loop's own line is inside it.
    pub fn loops_around(&self, line: u32) -> Vec<u32> {
        let (mut loops, mut indent) = (Vec::new(), usize::MAX);
        for (index, text) in self.lines.get(..line as usize).unwrap_or_default().iter().enumerate().rev() {
            let statement = text.trim_start();
            let own_indent = text.len() - statement.len();
            let is_asked = indent == usize::MAX;
            // A closing bracket or a lone brace belongs to a statement that begins further up.
            let is_aside = statement.is_empty() || statement.starts_with(['#', '/', '*', ')', ']', '{', '}']);
            if own_indent >= indent || is_aside && !is_asked {
                continue;
            }
            indent = own_indent + usize::from(is_aside);
            if begins_with_word(statement, &["def", "async def", "class", "fn", "pub"]) && !is_asked {
                break;
            }
            if is_loop(statement) {
                loops.push(index as u32 + 1);
            }
            if indent == 0 {
                break;
            }
        }
        loops.reverse();
        loops
    }
}

fn is_loop(statement: &str) -> bool {
    let labelled = statement.strip_prefix('\'').and_then(|rest| rest.split_once(": "));
    begins_with_word(
        labelled.map_or(statement, |(_, rest)| rest),
        &["for", "async for", "while", "loop", "do"],
    )
}

fn begins_with_word(statement: &str, words: &[&str]) -> bool {
    words.iter().filter_map(|word| statement.strip_prefix(word)).any(|rest| {
        (rest.is_empty() || rest.starts_with([' ', '(', '{'])) && !rest.trim_start().starts_with('=')
    })
}

#[cfg(test)]
mod tests {
    use super::Source;

    #[test]
    fn python_loops_end_at_the_function() {
        let source = Source::new(
            "for size in sizes:
    def train():
        for epoch in range(3):
            for batch in (
                loader
            ):
# a note
                if batch:
                    step(batch)
            loop = evaluate()
        format(save())",
        );
        assert_eq!(source.loops_around(9), [3, 4]);
        assert_eq!(source.loops_around(10), [3]);
        assert_eq!(source.loops_around(4), [3, 4]);
        assert!(source.loops_around(11).is_empty() && source.loops_around(99).is_empty());
        assert_eq!(source.text(9).as_deref(), Some("step(batch)"));
    }

    #[test]
    fn braces_and_labels_do_not_hide_a_loop() {
        let source = Source::new(
            "int main()\r\n{\r\n\t'outer: loop {\r\n\t\tfor (;;)\r\n\t\t{\r\n\t\t\tstep();\r\n\t\t}\r\n\t\tsave();",
        );
        assert_eq!(source.loops_around(6), [3, 4]);
        assert_eq!(source.loops_around(8), [3]);
    }
}
