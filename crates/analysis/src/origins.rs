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

    /// The parts of what an origin held at some event that have a known holder.
    pub fn holders(&self, level: Level, event: u64) -> impl Iterator<Item = (String, Level)> {
        let Level { origin, bytes, blocks } = level;
        let parts = holders_of(&self.0, origin, Amount { bytes, blocks }, event).into_iter();
        parts.filter_map(move |(name, Amount { bytes, blocks })| Some((name?.text(), Level { origin, bytes, blocks })))
    }
}
