//! Why memory ran out, and what would have been enough.

use rustc_hash::FxHashMap;

use super::projection::{Projection, project};
use super::savings::{Pricer, Room};
use super::window::{Block, bytes_of};
use super::{Scene, budget, changes, optimizers, steps};
use crate::words::size;
use crate::{BudgetRole, OutOfMemoryReport, SavingKind, ShortageKind};

/// What a CUDA context takes at most, on the GPUs and drivers in common use. More than this is other processes'.
const CONTEXT_BYTES: u64 = 768 << 20;

/// The figures that a shortage's kind is decided on.
struct Figures {
    wanted: u64,
    live: u64,
    /// Reserved, and free.
    idle: u64,
    free: u64,
    total: Option<u64>,
    /// The driver had enough, so something else refused.
    is_limited: bool,
    others: u64,
    room: u64,
    needed: u64,
    /// What is needed with no batch at all.
    fixed: u64,
    piled: u64,
    /// For a step that is far larger than those before: their usual peak.
    spike_over: Option<u64>,
}

/// Fills in everything from `kind` on.
pub fn explain(scene: &Scene, report: &mut OutOfMemoryReport, total: Option<u64>) {
    let like_steps = steps::like_steps(&scene.window);
    let projection = project(scene, &like_steps);
    report.usual_peak_bytes = steps::usual_peak(&scene.window, &like_steps);

    let (wanted, live, free) =
        (report.requested_bytes, report.live_bytes, report.device_free_bytes.unwrap_or(0));
    let is_limited = free >= wanted.saturating_add(2 << 20) && free / 2 >= wanted.min(10 << 20);
    let used_by_others = total.zip(report.device_free_bytes).map(|(all, free)| all.saturating_sub(free));
    let figures = Figures {
        wanted,
        live,
        idle: report.reserved_bytes - live,
        free,
        total,
        is_limited,
        others: used_by_others.map_or(0, |used| used.saturating_sub(report.reserved_bytes)),
        room: report.reserved_bytes.saturating_add(if is_limited { 0 } else { free }),
        needed: projection.window.peak().max(live.saturating_add(wanted)),
        fixed: changes::without(&projection.window, |block| block.scales).peak(),
        piled: bytes_of(scene.window.live().filter(|block| scene.is_piled(block))),
        spike_over: report.usual_peak_bytes.filter(|_| scene.is_spike(&like_steps)),
    };
    report.kind = kind(&figures);
    report.fragmentation = report.kind == ShortageKind::Fragmentation;
    report.cause = cause(scene, report.kind, &figures, &projection);
    (report.needed_bytes, report.room_bytes) =
        (figures.needed, report.device_free_bytes.map(|_| figures.room));
    report.phase = scene.window.latest().and_then(|request| request.phase);
    report.requested =
        scene.window.latest().map(|request| budget::tensor(scene, &[request])).unwrap_or_default();
    report.budget = budget::budget(scene);

    // Where the free memory is in pieces, only what was live is known to be possible.
    let bytes = if report.fragmentation { live } else { figures.room };
    let room = Room { bytes, is_uncertain: projection.is_lower_bound || report.device_free_bytes.is_none() };
    let mut pricer = Pricer::new(scene, &projection.window, Some(room));
    let mut first = None;
    match report.kind {
        ShortageKind::Spike => {
            let action =
                "skip, cut or split inputs this large, or make batches by total size and not by count";
            first = Some((
                SavingKind::LimitInput,
                action.into(),
                figures.needed.saturating_sub(figures.spike_over.unwrap_or(0)),
            ));
        }
        ShortageKind::Fragmentation => {
            let action = if scene.is_pytorch() {
                "set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, so that free pieces can be joined"
            } else {
                "allocate the long-lived blocks before the temporaries, so that they do not pin free pages"
            };
            pricer.offer_room(
                SavingKind::Defragment,
                action.into(),
                figures.idle,
                !projection.is_lower_bound,
            );
        }
        ShortageKind::Elsewhere if is_limited => {
            let action =
                "raise the limit on this process, such as torch.cuda.set_per_process_memory_fraction()";
            let is_enough = figures.needed <= figures.room.saturating_add(free) && !projection.is_lower_bound;
            pricer.offer_room(SavingKind::FreeDevice, action.into(), free, is_enough);
        }
        ShortageKind::Elsewhere => {
            let action = "stop the other processes on this GPU, which nvidia-smi lists, or use another one";
            first =
                Some((SavingKind::FreeDevice, action.into(), figures.others.saturating_sub(CONTEXT_BYTES)));
        }
        _ => {}
    }
    first.into_iter().for_each(|(kind, action, saves)| pricer.offer(kind, action, saves));
    report.remedies = pricer.finish();
    // While memory grows, anything else only puts off the next shortage.
    if report.kind == ShortageKind::Growth {
        report.remedies.retain(|it| {
            matches!(it.kind, SavingKind::StopGrowth | SavingKind::DropIdle | SavingKind::NoGrad)
        });
    }
}

fn kind(figures: &Figures) -> ShortageKind {
    let &Figures { wanted, live, idle, room, needed, fixed, piled, .. } = figures;
    let short = needed.saturating_sub(room);
    let elsewhere = figures.others.saturating_sub(CONTEXT_BYTES);
    // If the step would have fitted, growth is the cause only when it holds more than the gaps do.
    let gaps = if short == 0 { idle } else { idle.min(live / 2) };
    if piled >= short.min(live / 2).max(gaps).max(live / 50).max(1)
        && (piled >= short || figures.spike_over.is_none())
    {
        ShortageKind::Growth
    } else if figures.is_limited {
        ShortageKind::Elsewhere
    } else if short == 0 && idle >= wanted.clamp(1, 20 << 20) {
        ShortageKind::Fragmentation
    } else if elsewhere >= short.max(room / 8).max(1) {
        ShortageKind::Elsewhere
    } else if figures.spike_over.is_some() {
        ShortageKind::Spike
    } else if figures.total.is_some_and(|total| wanted > total) {
        ShortageKind::TooLarge
    } else if fixed.saturating_add(fixed / 50) > room {
        ShortageKind::ModelState
    } else {
        ShortageKind::Activations
    }
}

fn cause(scene: &Scene, kind: ShortageKind, figures: &Figures, projection: &Projection) -> String {
    let (needed, room) = (size(figures.needed), size(figures.room));
    let about = if projection.is_lower_bound { "at least" } else { "about" };
    let to_come = [
        (projection.gradients_to_come, "gradients".to_owned()),
        (projection.state_to_come, format!("state for {}", optimizers::name(scene))),
    ];
    let to_come: Vec<_> = to_come
        .iter()
        .filter(|it| it.0 > 0)
        .map(|(bytes, what)| format!("{} of {what}", size(*bytes)))
        .collect();
    let to_come = if to_come.is_empty() {
        String::new()
    } else {
        format!(", counting {} still to come", to_come.join(" and "))
    };
    match kind {
        ShortageKind::Growth => format!("memory that kept growing held {}", size(figures.piled)),
        ShortageKind::Elsewhere if figures.is_limited => {
            format!(
                "the device had {} free, so a limit on this process or its pool refused it",
                size(figures.free)
            )
        }
        ShortageKind::Elsewhere => {
            format!(
                "other processes and the CUDA context held {}, which left {room} for {about} {needed}",
                size(figures.others)
            )
        }
        ShortageKind::Fragmentation => {
            format!(
                "fragmentation: {} was reserved and free, but in no piece large enough",
                size(figures.idle)
            )
        }
        ShortageKind::Spike => {
            let usual = figures.spike_over.unwrap_or(0).max(1);
            let times = figures.needed as f64 / usual as f64;
            let decimals = usize::from(times < 9.95);
            format!(
                "this one step needs {about} {needed}, {times:.decimals$} times the usual peak of {}",
                size(usual)
            )
        }
        ShortageKind::TooLarge => {
            format!("the request is larger than the whole device ({})", size(figures.total.unwrap_or(0)))
        }
        _ if !scene.has_model() => format!("live memory ({}) left no room", size(figures.live)),
        ShortageKind::ModelState => {
            let fixed = size(figures.fixed);
            format!(
                "no batch size fits: what does not depend on the batch takes {fixed} and there is room for {room}{to_come}"
            )
        }
        ShortageKind::Activations => {
            format!("the step needs {about} {needed} and there is room for {room}{to_come}")
        }
    }
}

impl Scene<'_> {
    /// Whether this step's blocks are half as large again as those of the same origins have usually been.
    fn is_spike(&self, like_steps: &[usize]) -> bool {
        let window = &self.window;
        let mut sizes = FxHashMap::<_, Vec<u64>>::default();
        for &step in like_steps {
            let mut largest = FxHashMap::<_, u64>::default();
            for block in window.born_in(window.steps[step].span.clone()) {
                largest
                    .entry(block.origin)
                    .and_modify(|it| *it = block.bytes.max(*it))
                    .or_insert(block.bytes);
            }
            largest.into_iter().for_each(|(origin, bytes)| sizes.entry(origin).or_default().push(bytes));
        }
        sizes.values_mut().for_each(|sizes| sizes.sort_unstable());
        let mut largest = FxHashMap::<_, u64>::default();
        for block in window
            .born_in(window.steps[window.current()].span.clone())
            .iter()
            .filter(|it| it.death > window.moment)
        {
            largest.entry(block.origin).and_modify(|it| *it = block.bytes.max(*it)).or_insert(block.bytes);
        }
        let pairs = largest
            .iter()
            .filter_map(|(origin, &bytes)| Some((bytes, sizes.get(origin).map(|it| it[it.len() / 2])?)));
        let (now, usual) =
            pairs.fold((0, 0), |sums, pair| (sums.0 + u128::from(pair.0), sums.1 + u128::from(pair.1)));
        like_steps.len() >= 2 && 2 * now >= 3 * usual.max(1)
    }

    fn has_model(&self) -> bool {
        self.window.blocks.iter().any(|block| block.role == BudgetRole::Parameter)
    }

    fn is_pytorch(&self) -> bool {
        let kind = |block: &Block| self.context.capture.origin(block.origin).space.kind;
        self.window.blocks.iter().any(|block| kind(block) == vramtrace_capture::Kind::Tensor)
    }
}
