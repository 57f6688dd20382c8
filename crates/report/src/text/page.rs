//! Lines of text under construction. Whatever is put on a page is made harmless.

use super::style::{Ink, Style, harmless};
use vramtrace_analysis::{Site, StackFrame};

const WIDTH: usize = 110;
/// Where the text after a label starts.
const INDENT: usize = 13;
/// Longer names, paths and source lines are cut in the middle.
const MAX_QUOTED: usize = 300;

pub struct Page<'a> {
    pub style: &'a Style,
    /// Paths below this folder are shown relative to it.
    pub directory: String,
    text: String,
}

impl<'a> Page<'a> {
    pub fn new(style: &'a Style) -> Self {
        Self { style, directory: String::new(), text: String::new() }
    }

    /// A page that shows paths relative to our own working directory.
    pub fn from_here(style: &'a Style) -> Self {
        let here = std::env::current_dir().unwrap_or_default();
        Self { directory: here.to_str().unwrap_or_default().to_owned(), ..Self::new(style) }
    }

    pub fn finish(self) -> String {
        self.text.trim_end().to_owned() + "\n"
    }

    pub fn gap(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    pub fn line(&mut self, ink: Ink, text: &str) {
        self.text += &self.style.paint(ink, &harmless(text));
        self.text.push('\n');
    }

    /// `LEAK     203 MiB on cuda:0`
    pub fn headed(&mut self, ink: Ink, heading: &str, text: &str) {
        let heading = self.style.paint(ink, &format!("{:8}", harmless(heading)));
        self.text += &format!("{heading} {}\n", harmless(text));
    }

    /// A dim line under the text of a heading.
    pub fn aside(&mut self, text: &str) {
        self.line(Ink::Dim, &format!("{:9}{text}", ""));
    }

    /// `  held by    meter.total`
    pub fn labelled(&mut self, label: &str, text: &str) {
        let label = self.style.paint(Ink::Dim, &format!("  {label:0$}", INDENT - 3));
        self.text += &format!("{label} {}\n", harmless(text));
    }

    /// Like `labelled`, for sentences.
    pub fn wrapped(&mut self, mut label: &str, text: &str) {
        let mut line = String::new();
        for word in text.split(' ') {
            if !line.is_empty() && INDENT + line.chars().count() + word.chars().count() >= WIDTH {
                self.labelled(std::mem::take(&mut label), std::mem::take(&mut line).trim_end());
            }
            line += word;
            line.push(' ');
        }
        self.labelled(label, line.trim_end());
    }

    pub fn place(&self, file: Option<&str>, line: Option<u32>, function: Option<&str>) -> String {
        let Some(file) = file else { return clipped(function.unwrap_or("no recorded stack")) };
        let file = &*file.replace('\\', "/");
        let below = file.strip_prefix(&self.directory).and_then(|rest| rest.strip_prefix('/'));
        let installed = file.rsplit_once("-packages/").map(|(_, rest)| rest);
        let file = installed.or(below.filter(|_| !self.directory.is_empty())).unwrap_or(file);
        // A long way to a file says less than its last folder does.
        let short = file.rmatch_indices('/').nth(1).filter(|_| file.len() > 48 && !self.style.full);
        let file = short.map_or_else(|| clipped(file), |(at, _)| clipped(&format!("...{}", &file[at..])));
        line.map_or_else(|| file.clone(), |line| format!("{file}:{line}"))
    }

    pub fn place_of(&self, site: &Site) -> String {
        if let (None, None, Some(backward)) = (&site.file, &site.function, &site.backward) {
            return format!(
                "backward ({})",
                clipped(backward.operator.as_deref().unwrap_or("no operator known"))
            );
        }
        self.place(site.file.as_deref(), site.line, site.function.as_deref())
    }

    /// `train.py:32   loss = net(images).mean()`
    pub fn quote(&self, site: &Site) -> String {
        match (&site.source, &site.function) {
            (Some(source), _) => format!("{}   {}", self.place_of(site), clipped(source)),
            (None, Some(function)) if site.file.is_some() => {
                format!("{}   in {}", self.place_of(site), clipped(function))
            }
            _ => self.place_of(site),
        }
    }

    /// A site, the forward line behind it, and the user's calls that led to it.
    pub fn site(&mut self, label: &str, site: &Site, suffix: &str, callers: usize) {
        self.labelled(label, &format!("{}{suffix}", self.quote(site)));
        if let Some(backward) = &site.backward {
            let operator = backward.operator.as_deref().unwrap_or("backward");
            let forward = backward.file.as_deref().map(|file| {
                let source = clipped(backward.source.as_deref().unwrap_or_default());
                format!(", for {}   {source}", self.place(Some(file), backward.line, None))
            });
            self.labelled(
                "",
                format!("  in {}{}", clipped(operator), forward.unwrap_or_default()).trim_end(),
            );
        }
        if let Some(frame) = site.library.as_ref().filter(|_| callers > 0 || self.style.full) {
            let place = self.place(frame.file.as_deref(), frame.line, None);
            let module = site
                .in_module
                .as_deref()
                .map(|path| format!(", module {}", clipped(path)))
                .unwrap_or_default();
            let source = clipped(frame.source.as_deref().unwrap_or(&frame.function));
            self.labelled("", &format!("  in {place}{module}   {source}"));
        }
        let is_here = |frame: &&StackFrame| frame.file == site.file && frame.line == site.line;
        let outer = site.stack.iter().filter(|frame| frame.user && frame.file.is_some()).skip_while(is_here);
        for frame in outer.take(self.style.shown(usize::MAX, callers)) {
            let place = self.place(frame.file.as_deref(), frame.line, None);
            self.labelled(
                "",
                format!("  from {place}   {}", clipped(frame.source.as_deref().unwrap_or(&frame.function)))
                    .trim_end(),
            );
        }
    }
}

pub fn clipped(text: &str) -> String {
    let length = text.chars().count();
    if length <= MAX_QUOTED {
        return text.to_owned();
    }
    let (head, tail) = (text.chars().take(MAX_QUOTED * 2 / 3), text.chars().skip(length - MAX_QUOTED / 3));
    head.chain("...".chars()).chain(tail).collect()
}
