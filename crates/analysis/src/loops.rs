//! Which loop statement each of the recorder's candidate series counts.

use super::repeats::passes_in_a_repeat;
use super::standing::{frames_before_the_hook, installed_path, with_slashes};
use super::trend::MIN_SAMPLES;
use vramtrace_capture::{Call, Capture, Clock, FrameId, Origin, Place, Series};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Its passes may be the program's steps.
    Steps,
    /// It is in a constructor, an import or a comprehension: steps only if nothing else is.
    SetUp,
    /// It goes over a model's layers or parameters, or one reply's tokens, so it is never steps.
    Machinery,
}

/// One level of a path: a call, or a loop statement around the next call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Nest<'a> {
    Call(FrameId, usize),
    Loop(Option<&'a str>, u32),
}

pub struct Loop<'a> {
    pub series: &'a Series,
    pub purpose: Purpose,
    /// The function that the loop is in, and the loop's line.
    pub call: Option<&'a Call>,
    pub line: Option<u32>,
    /// How many of the series' passes make one of this loop's. It is 1 unless the series is of a loop within.
    pub stride: u64,
    /// Down to the loop statement; where the source is unknown, down to the function of the repeated call.
    nest: Vec<Nest<'a>>,
    /// Code with no source lies between the statement and the repeated call, and may hold a loop of its own.
    is_opaque: bool,
}

impl Loop<'_> {
    pub fn passes(&self) -> u64 {
        self.series.samples.last().map_or(0, |sample| sample.pass)
    }

    /// The events from its first pass to the end of its last completed one.
    pub fn span(&self) -> std::ops::Range<u64> {
        self.series.began..self.series.samples.last().map_or(0, |sample| sample.event).max(self.series.began)
    }

    pub fn width(&self) -> u64 {
        self.span().end - self.span().start
    }

    /// A step ends at the top of the loop's body, even if the first pass skipped the call that is there.
    fn is_nearer_the_top_than(&self, other: &Self) -> bool {
        let line = |found: &Self| found.call.and_then(|call| call.line);
        line(self).is_some()
            && line(self) < line(other)
            && !self.is_opaque
            && self.passes() + 2 >= other.passes()
            && self.can_be_judged()
    }

    fn can_be_judged(&self) -> bool {
        self.series.samples.len() >= MIN_SAMPLES
    }

    pub fn depth(&self) -> usize {
        self.nest.len()
    }

    /// Whether its passes stopped being counted while a loop within went on, as they do when the only call that
    /// counts them fills a cache.
    pub fn is_outlasted_by(&self, inner: &Self) -> bool {
        let ends = || self.series.samples.iter().map(|sample| sample.event);
        let passes = ends().zip([self.series.began].into_iter().chain(ends()));
        let longest = passes.map(|(end, start)| end.saturating_sub(start)).max().unwrap_or(0);
        inner.is_within(self) && inner.span().end.saturating_sub(self.span().end) / 2 > longest
    }

    pub fn is_within(&self, outer: &Self) -> bool {
        let overlaps = self.span().start < outer.span().end && outer.span().start < self.span().end;
        overlaps && self.depth() > outer.depth() && self.nest.starts_with(&outer.nest)
    }
}

/// One entry for each loop, outermost first.
pub fn loops(capture: &Capture) -> Vec<Loop<'_>> {
    let paths = capture.series.iter().filter(|series| !series.samples.is_empty());
    let mut paths: Vec<_> = paths
        .filter_map(|series| match &series.clock {
            Clock::Loop { path } => Some((series, Path::new(capture, path))),
            _ => None,
        })
        .collect();
    let mut found: Vec<Loop> = paths.iter().map(|(series, path)| path.innermost_loop(series)).collect();
    // A call in a periodic branch comes back less often than the loop turns.
    found.sort_by_key(|found| (found.depth(), found.is_opaque, std::cmp::Reverse(found.passes())));

    let mut loops: Vec<Loop> = Vec::new();
    for candidate in found {
        let repeats = |known: &Loop| {
            let (ours, theirs) = (candidate.span(), known.span());
            let shared = ours.end.min(theirs.end).checked_sub(ours.start.max(theirs.start));
            // Two branches that take turns, each for many passes, are two phases.
            known.nest == candidate.nest && shared.is_some_and(|shared| shared >= candidate.width() / 2)
        };
        match loops.iter_mut().find(|known| repeats(known)) {
            Some(known) if candidate.is_nearer_the_top_than(known) => *known = candidate,
            // A call stops counting passes once it is the only one in the loop that allocates.
            Some(known) if candidate.can_be_judged() && !known.can_be_judged() => *known = candidate,
            Some(_) => {}
            None => loops.push(candidate),
        }
    }
    // A loop whose body is one call of a model shows only as the model's own loop over its layers.
    // A library's workspace, made in the first call, can leave a series that never gets a second pass.
    paths.sort_by_key(|(series, _)| series.samples.len() < MIN_SAMPLES);
    for (series, path) in &paths {
        if let Some(outer) = path.loop_around_machinery(capture, series)
            && !loops
                .iter()
                .any(|known| known.nest.starts_with(&outer.nest) && known.purpose != Purpose::Machinery)
        {
            loops.push(outer);
        }
    }
    loops.sort_by_key(Loop::depth);
    loops
}

/// A clock's path with inlined calls spelt out, outermost first.
struct Path<'a>(Vec<Link<'a>>);

struct Link<'a> {
    frame: FrameId,
    inlined: usize,
    is_python: bool,
    /// A loop with one allocation has a whole stack for its path, and the end of that is not the program's.
    leads_to_hook: bool,
    call: Option<&'a Call>,
}

impl<'a> Link<'a> {
    fn loops(&self) -> Vec<u32> {
        let Some(call) = self.call else { return Vec::new() };
        let comprehension = call.line.filter(|_| self.is_comprehension());
        let mut loops = call.loops.clone();
        loops.extend(comprehension.filter(|line| !call.loops.contains(line)));
        loops
    }

    fn is_comprehension(&self) -> bool {
        self.is_python
            && self.call.is_some_and(|call| {
                let code = call.source.as_deref().and_then(|source| source.split('#').next()).unwrap_or("");
                let is_inline = code.split_once(" for ").is_some_and(|(before, after)| {
                    before.contains(['[', '{', '(']) && after.contains(" in ")
                });
                is_inline || ["<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>"].contains(&&*call.function)
            })
    }

    fn file(&self) -> &'a str {
        self.call.and_then(|call| call.file.as_deref()).unwrap_or_default()
    }

    fn function(&self) -> &'a str {
        self.call.map_or("", |call| &call.function)
    }

    fn starts_process(&self) -> bool {
        self.function() == "_bootstrap" && self.file().ends_with("multiprocessing/process.py")
    }

    fn is_machinery(&self) -> bool {
        const PACKAGES: [&str; 9] = [
            "torch/nn/",
            "torch/optim/",
            "torch/autograd/",
            "torch/serialization.py",
            "torch/_dynamo/convert_frame.py",
            "transformers/generation/",
            "transformers/modeling_utils.py",
            "diffusers/pipelines/",
            "safetensors/",
        ];
        let file = &*with_slashes(self.file());
        if !self.is_python {
            return self.function().starts_with("torch::autograd::");
        }
        let path = installed_path(file).or_else(|| Some(&file[file.rfind("/torch/")? + 1..])).unwrap_or(file);
        PACKAGES.iter().any(|package| path.starts_with(package))
            || file.ends_with("/copy.py") && self.function() == "deepcopy"
    }
}

impl<'a> Path<'a> {
    fn new(capture: &'a Capture, frames: &[FrameId]) -> Self {
        let hook = frames_before_the_hook(capture, frames);
        let links = frames.iter().enumerate().flat_map(|(at, &id)| {
            let frame = capture.frame(id);
            let is_python = matches!(frame.place, Place::Python { .. });
            let calls = (0..frame.calls.len().max(1)).rev();
            calls.map(move |inlined| Link {
                frame: id,
                inlined,
                is_python,
                leads_to_hook: at >= hook,
                call: frame.calls.get(inlined),
            })
        });
        Self(links.collect())
    }

    fn innermost_loop(&self, series: &'a Series) -> Loop<'a> {
        if let Some(at) = self.0.iter().rposition(|link| !link.leads_to_hook && !link.loops().is_empty()) {
            return self.loop_at(series, at);
        }
        let call = self.0.iter().rfind(|link| !link.leads_to_hook).and_then(|link| link.call);
        Loop {
            call,
            line: call.and_then(|call| call.line),
            ..self.loop_at(series, self.0.len().saturating_sub(1))
        }
    }

    fn loop_at(&self, series: &'a Series, at: usize) -> Loop<'a> {
        let links = &self.0[..self.0.len().min(at + 1)];
        let mut nest = Vec::new();
        for link in links {
            nest.extend(link.loops().into_iter().map(|line| Nest::Loop(Some(link.file()), line)));
            nest.push(Nest::Call(link.frame, link.inlined));
        }
        nest.pop();
        let last = links.last();
        let sets_up =
            |link: &Link| link.function() == "__init__" || link.file().starts_with("<frozen importlib");
        // A forked worker's stack begins with its parent's, and all that it does is fetch batches.
        let own = &links[links.iter().rposition(Link::starts_process).unwrap_or(0)..];
        let fetches = own.iter().any(|link| link.function() == "_worker_loop");
        let purpose = if own.iter().any(Link::is_machinery) {
            Purpose::Machinery
        } else if own.iter().any(sets_up) || !fetches && last.is_some_and(Link::is_comprehension) {
            Purpose::SetUp
        } else {
            Purpose::Steps
        };
        let call = last.and_then(|link| link.call);
        let line = last.and_then(|link| link.loops().pop()).or(call.and_then(|call| call.line));
        let is_opaque = self.0[links.len()..].iter().any(|link| link.call.is_none_or(|c| c.source.is_none()));
        Loop { series, purpose, call, line, stride: 1, nest, is_opaque }
    }

    /// The loop around this series' machinery, if it allocates through one call only. Had it any other, and
    /// more than one pass, it would have a series of its own.
    fn loop_around_machinery(&self, capture: &Capture, series: &'a Series) -> Option<Loop<'a>> {
        let machinery = self.0.iter().position(Link::is_machinery)?;
        let at = self.0[..machinery].iter().rposition(|link| !link.loops().is_empty())?;
        let (link, outer) = (&self.0[at], self.loop_at(series, at));
        let mut calls =
            capture.frames.iter().enumerate().filter_map(|(id, frame)| Some((id, frame.calls.first()?)));
        let has_another = calls.any(|(id, call)| {
            id != link.frame.0 as usize
                && outer.line.is_some_and(|line| call.loops.contains(&line))
                && call.file.as_deref() == Some(link.file())
        });
        if has_another {
            return None;
        }
        // Every stack below the call allocates a whole number of times a pass. What is made once says nothing.
        let is_below = |origin: &Origin| {
            [origin.python, origin.native]
                .iter()
                .any(|chain| capture.chains[chain.0 as usize].frames.contains(&link.frame))
        };
        let below = capture.origins.iter().zip(&capture.usage).filter(|(origin, usage)| {
            usage.allocations > 1 && origin.space.kind.is_live_on_device() && is_below(origin)
        });
        let counts: Vec<u64> = below.map(|(_, usage)| usage.allocations).collect();
        let passes = counts.iter().copied().reduce(greatest_common_divisor).unwrap_or(0);
        // A program that is still running, or that branches, has no such number.
        let stride = if passes > 1 { (outer.passes() + passes / 2) / passes } else { 1 }.max(1);
        // In a stack of like layers, that number counts the layers too. Elsewhere a longer repeat is the
        // program's own, such as a list that it empties now and then.
        let are_alike = counts.iter().all(|&count| count == passes);
        let repeat = are_alike.then(|| passes_in_a_repeat(capture, series, is_below)).flatten();
        let repeat = repeat.filter(|&repeat| repeat.is_multiple_of(stride));
        Some(Loop { stride: repeat.unwrap_or(stride), ..outer })
    }
}

fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
