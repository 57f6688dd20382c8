//! Where each origin's site is, and its stack as a report shows it.

use rustc_hash::FxHashMap;

use super::standing::{Standing, is_our_own, module_of, standing};
use super::{BackwardSite, Site, StackFrame};
use vramtrace_capture::{
    Call, Capture, ChainId, Frame, FrameId, Origin, OriginId, OwnerId, Place, file_name,
};

/// Sites past this many in one list are added up as one, with no place.
const MAX_SITES: usize = 100;

/// One call of one frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Spot {
    frame: FrameId,
    call: usize,
}

/// Equal for origins that have the same site.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SiteKey {
    place: Option<Spot>,
    forward: Option<Spot>,
    /// `None` outside backward.
    operator: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    pub bytes: u64,
    pub blocks: u64,
}

impl std::ops::AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.blocks = self.blocks.saturating_add(other.blocks);
    }
}

pub struct Stacks<'a> {
    capture: &'a Capture,
    /// By chain: its best frame. Calls on one line share a spot.
    best: Vec<Option<(Standing, Spot)>>,
    /// By chain: the first that differs from it only in our own frames, or in how a library came to call the user.
    alike: Vec<ChainId>,
    /// By owner: the one that it is shown as.
    owners: Vec<OwnerId>,
    modules: FxHashMap<OriginId, String>,
}

impl<'a> Stacks<'a> {
    pub fn new(capture: &'a Capture) -> Self {
        let mut lines = FxHashMap::default();
        let frames: Vec<(Standing, Spot)> = (0..)
            .zip(&capture.frames)
            .map(|(id, frame)| {
                let calls = 0..frame.calls.len().max(1);
                let ranked = calls.rev().map(|call| (standing(capture, frame, frame.calls.get(call)), call));
                let (standing, call) = ranked.max_by_key(|&(standing, _)| standing).expect("at least one");
                let spot = Spot { frame: FrameId(id), call };
                match frame.calls.get(call).filter(|call| call.line.is_some()) {
                    Some(call) => {
                        (standing, *lines.entry((&call.file, call.line, &call.function)).or_insert(spot))
                    }
                    None => (standing, spot),
                }
            })
            .collect();
        let best = capture.chains.iter().map(|chain| {
            chain.frames.iter().rev().map(|id| frames[id.0 as usize]).max_by_key(|&(standing, _)| standing)
        });
        let ours: Vec<bool> = capture.frames.iter().map(|frame| is_our_own(capture, frame)).collect();
        let mut firsts = FxHashMap::default();
        let alike = (0..).zip(&capture.chains).map(|(id, chain)| {
            let own = chain.frames.iter().take_while(|id| ours[id.0 as usize]).count();
            let is_users = |id: &&FrameId| frames[id.0 as usize].0 == Standing::User;
            let called = chain.frames[own..].iter().take_while(|id| !is_users(id));
            let seen: Vec<_> = called.chain(chain.frames[own..].iter().filter(is_users)).collect();
            *firsts.entry(seen).or_insert(ChainId(id))
        });
        let modules = super::peak::modules_by_origin(capture);
        Self {
            capture,
            best: best.collect(),
            alike: alike.collect(),
            owners: capture.folded_owners(),
            modules,
        }
    }

    /// Equal for origins that are one to the program, as are the fast and slow ways through our allocator, and
    /// an executor's ways to one task.
    pub fn as_the_program_sees(&self, id: OriginId) -> Origin {
        let origin = self.capture.origin(id);
        let owner = self.owners.get(origin.owner.0 as usize).copied().unwrap_or(origin.owner);
        Origin { native: self.alike[origin.native.0 as usize], owner, ..*origin }
    }

    /// An origin's owner label. Many that differ only in a number are one.
    pub fn owner(&self, id: OriginId) -> Option<&'a str> {
        self.capture.owner(self.as_the_program_sees(id).owner)
    }

    pub fn key(&self, id: OriginId) -> SiteKey {
        let origin = self.capture.origin(id);
        let best = |chain: ChainId| self.best[chain.0 as usize];
        let backward = origin.backward.unwrap_or_default();
        // A Python line is more use than a native one, even the user's own.
        let python = [backward.forward, backward.caller, origin.python].into_iter().filter_map(best);
        // In PyTorch's backward, with nothing else known, the operator says more than its allocator's frames do.
        let native = best(origin.native)
            .filter(|&(standing, _)| origin.backward.is_none() || standing == Standing::User);
        let place = python.max_by_key(|&(standing, _)| standing).or(native);
        SiteKey {
            place: place.map(|(_, spot)| spot),
            forward: best(backward.forward).map(|(_, spot)| spot),
            operator: origin.backward.map(|backward| backward.operator.0),
        }
    }

    /// The call at an origin's site.
    pub fn call(&self, id: OriginId) -> Option<&'a Call> {
        self.call_at(self.key(id).place?)
    }

    fn call_at(&self, spot: Spot) -> Option<&'a Call> {
        self.capture.frame(spot.frame).calls.get(spot.call)
    }

    pub fn site(&self, id: OriginId, amount: Amount) -> Site {
        let key = self.key(id);
        let frame = key.place.map(|spot| {
            let frame = self.capture.frame(spot.frame);
            stack_frame(self.capture, frame, frame.calls.get(spot.call))
        });
        let backward = self.capture.origin(id).backward.map(|backward| {
            let forward = key.forward.and_then(|spot| self.call_at(spot));
            BackwardSite {
                operator: self.capture.owner(backward.operator).map(str::to_owned),
                file: forward.and_then(|call| call.file.clone()),
                line: forward.and_then(|call| call.line),
                source: forward.and_then(|call| call.source.clone()),
            }
        });
        let Amount { bytes, blocks } = amount;
        let (library, in_module) = (self.library_frame(id), self.modules.get(&id).cloned());
        let site = Site {
            bytes,
            blocks,
            backward,
            library,
            in_module,
            stack: stack_of(self.capture, id),
            ..Site::default()
        };
        let Some(StackFrame { function, file, line, source, module, .. }) = frame else { return site };
        let function = match module.filter(|_| function.starts_with("0x")) {
            Some(module) => format!("{}+{function}", file_name(&module)),
            None => function,
        };
        Site { file, line, source, function: Some(function), ..site }
    }

    fn library_frame(&self, id: OriginId) -> Option<StackFrame> {
        let origin = self.capture.origin(id);
        let frames =
            || self.capture.frames_of(origin.backward.map_or(origin.python, |backward| backward.forward));
        let of = |frame: &Frame| standing(self.capture, frame, frame.calls.first());
        let called = frames().position(|frame| of(frame) == Standing::User)?;
        let frame = frames().take(called).find(|frame| of(frame) == Standing::Package)?;
        Some(stack_frame(self.capture, frame, frame.calls.first()))
    }

    /// The sites of some origins, largest first.
    pub fn sites(&self, origins: impl IntoIterator<Item = (OriginId, Amount)>) -> Vec<Site> {
        let mut sites = FxHashMap::<SiteKey, (Amount, u64, OriginId)>::default();
        for (origin, amount) in origins {
            let (total, most, largest) =
                sites.entry(self.key(origin)).or_insert((Amount::default(), 0, origin));
            *total += amount;
            if amount.bytes > *most {
                (*most, *largest) = (amount.bytes, origin);
            }
        }
        let mut sites: Vec<_> = sites.into_values().collect();
        sites.sort_unstable_by_key(|&(total, _, origin)| (std::cmp::Reverse(total.bytes), origin));
        let mut rest = Amount::default();
        sites.drain(MAX_SITES.min(sites.len())..).for_each(|(total, ..)| rest += total);
        let rest =
            (rest.bytes > 0).then(|| Site { bytes: rest.bytes, blocks: rest.blocks, ..Site::default() });
        sites.into_iter().map(|(total, _, origin)| self.site(origin, total)).chain(rest).collect()
    }
}

/// An origin's whole stack, innermost first. In backward it goes on into the stack that called `backward()`.
pub fn stack_of(capture: &Capture, id: OriginId) -> Vec<StackFrame> {
    frames_of(capture, id).into_iter().flatten().flat_map(|&frame| calls_of(capture, frame)).collect()
}

/// The native part of an origin's stack and its Python part, each innermost first.
pub fn frames_of(capture: &Capture, id: OriginId) -> [&[FrameId]; 2] {
    let origin = capture.origin(id);
    let python = match origin.backward {
        Some(backward) if origin.python == ChainId::NONE => backward.caller,
        _ => origin.python,
    };
    let [native, python] = [origin.native, python].map(|chain| &capture.chains[chain.0 as usize].frames[..]);
    let ours = native.iter().take_while(|&&frame| is_our_own(capture, capture.frame(frame))).count();
    [&native[ours..], python]
}

/// A frame with the calls that were inlined in it, innermost first.
pub fn calls_of(capture: &Capture, id: FrameId) -> impl DoubleEndedIterator<Item = StackFrame> {
    let frame = capture.frame(id);
    (0..frame.calls.len().max(1)).map(move |call| stack_frame(capture, frame, frame.calls.get(call)))
}

fn stack_frame(capture: &Capture, frame: &Frame, call: Option<&Call>) -> StackFrame {
    let function = match (call, frame.place) {
        (Some(call), _) if !call.function.is_empty() => call.function.clone(),
        (_, Place::Native { offset, .. }) => format!("{offset:#x}"),
        _ => "?".into(),
    };
    StackFrame {
        function,
        file: call.and_then(|call| call.file.clone()),
        line: call.and_then(|call| call.line),
        source: call.and_then(|call| call.source.clone()),
        module: module_of(capture, frame).map(|module| module.path.clone()),
        user: standing(capture, frame, call) == Standing::User,
    }
}
