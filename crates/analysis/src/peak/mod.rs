//! Explains a peak or a shortage: what was live, why, and which change is enough.
//!
//! Both are a `window` of blocks around one moment. `steps` divides it, `roles` says what each block is for, and
//! `budget` adds them up. A shortage's step is carried on to its end by `projection`. `savings` prices each remedy by
//! applying one of `changes` to the window and finding the peak again.

mod budget;
mod changes;
mod descriptions;
mod frames;
mod models;
mod optimizers;
mod projection;
mod roles;
mod savings;
mod shortage;
mod sightings;
mod steps;
mod window;

use rustc_hash::FxHashSet;

pub use frames::phase_of;
pub use models::modules_by_origin;

use self::models::Models;
use self::savings::Pricer;
use self::sightings::Sightings;
use self::window::Window;
use crate::context::Context;
use crate::devices::on_device;
use crate::history::levels_of;
use crate::{OutOfMemoryReport, Peak};
use vramtrace_capture::{Device, Kind, Moment, OriginId, OutOfMemory};

/// The origins of the findings that no step reads.
pub type Idle = FxHashSet<OriginId>;

/// One moment, and all that is known of the blocks around it.
struct Scene<'a> {
    context: &'a Context<'a>,
    event: u64,
    window: Window<'a>,
    models: Models<'a>,
    sightings: Sightings<'a>,
    idle: &'a Idle,
    leading_size: Option<u64>,
}

impl<'a> Scene<'a> {
    fn new(context: &'a Context<'a>, idle: &'a Idle, mut window: Window<'a>, event: u64) -> Self {
        let capture = context.capture;
        let sightings = Sightings::new(capture, event);
        let models = Models::new(&capture.tensors.modules, &window);
        steps::divide(&mut window, &sightings);
        roles::assign(context, &mut window, &sightings, &models);
        models.assign_state(capture, &mut window);
        Self { context, event, leading_size: roles::leading_size(&window), window, models, sightings, idle }
    }
}

fn window_at<'a>(
    context: &Context<'a>,
    device: u8,
    moment: &Moment,
    request: Option<(OriginId, u64)>,
) -> Window<'a> {
    let levels = on_device(context.capture, &levels_of(&moment.levels), device, Kind::is_live_on_device);
    Window::new(context.capture, device, moment.event, &levels, request)
}

/// `None` if nothing was ever live.
pub fn peak(context: &Context, idle: &Idle, device: &Device) -> Option<Peak> {
    let mut window = window_at(context, device.index, &device.peak, None);
    let described = window.moment;
    window.move_to_level(device.peak_live_bytes);
    let event = if window.moment == described { device.peak.event } else { window.events[window.moment / 2] };
    let scene = Scene::new(context, idle, window, event);
    let (window, budget) = (&scene.window, budget::budget(&scene));
    let live_bytes = Some(budget.by_role.total()).filter(|&bytes| bytes > 0)?;
    // A remedy may only move the peak, which one moment with no events around it cannot show.
    let remedies = window.latest().map(|_| Pricer::new(&scene, window, None).finish());
    Some(Peak {
        event,
        millis: device.peak.millis,
        step: step_at(context, event),
        phase: window.latest().and_then(|block| block.phase),
        live_bytes,
        usual_peak_bytes: steps::usual_peak(window, &steps::like_steps(window)),
        budget,
        remedies: remedies.unwrap_or_default(),
    })
}

/// Completes a report that has the request and the device's figures.
pub fn shortage(context: &Context, idle: &Idle, incident: &OutOfMemory, report: &mut OutOfMemoryReport) {
    let request = Some((incident.origin, incident.requested_bytes));
    let window = window_at(context, report.device, &incident.moment, request);
    let scene = Scene::new(context, idle, window, incident.moment.event);
    let device = context.capture.devices.iter().find(|known| known.index == report.device);
    shortage::explain(&scene, report, device.and_then(|device| device.total_bytes));
}

/// The steps that had ended by an event. `None` once the loop is over: it may only have built the model's layers.
pub fn step_at(context: &Context, event: u64) -> Option<u64> {
    let steps = context.steps()?;
    let pass = steps.width() / steps.passes.max(1);
    context.step_at(event).filter(|_| event.saturating_sub(steps.span.end) <= pass.saturating_mul(2))
}
