//! What is known of any one origin, for a reader that chooses its own moments.

use super::Site;
use super::context::Context;
use super::incidents::holders_of;
use super::stacks::{Amount, SiteKey};
use vramtrace_capture::{Capture, Level, OriginId};

pub struct Origins<'a>(Context<'a>);

impl<'a> Origins<'a> {
    pub fn new(capture: &'a Capture) -> Self {
        Self(Context::new(capture))
    }

    /// Equal for origins that have the same site.
    pub fn site_key(&self, origin: OriginId) -> SiteKey {
        self.0.stacks.key(origin)
    }

    pub fn site(&self, origin: OriginId) -> Site {
        self.0.stacks.site(origin, Amount::default())
    }

    /// What each origin held at the moment of the findings, unless a running process has since moved on from `event`.
    pub fn levels_of_findings(&self, event: u64) -> Option<impl Iterator<Item = Level>> {
        let level =
            |&(origin, Amount { bytes, blocks }): &(OriginId, Amount)| Level { origin, bytes, blocks };
        (self.0.now_event == event).then(|| self.0.now.iter().map(level))
    }

    /// The event at which a device's traced blocks add up to those levels.
    pub fn traced_event(&self, device: u8) -> Option<u64> {
        super::devices::traced_event(&self.0, device)
    }

    /// The parts of what an origin held at some event that have a known holder.
    pub fn holders(&self, level: Level, event: u64) -> impl Iterator<Item = (String, Level)> {
        let Level { origin, bytes, blocks } = level;
        let parts = holders_of(&self.0, origin, Amount { bytes, blocks }, event).into_iter();
        parts.filter_map(move |(name, Amount { bytes, blocks })| {
            Some((name?.text(), Level { origin, bytes, blocks }))
        })
    }
}
