//! What the pictures of the heap saw each origin's blocks used for.

use rustc_hash::FxHashMap;

use vramtrace_capture::{Capture, Optimizer, OriginId, Role, Walk, WalkReason};

/// The picture of a shortage is taken while the failing thread waits, but other threads may go on.
const SAME_MOMENT_EVENTS: u64 = 64;

pub struct Sightings<'a> {
    roles: FxHashMap<OriginId, Option<Role>>,
    /// From the picture of this very moment, if there is one.
    at_moment: Option<FxHashMap<OriginId, Option<Role>>>,
    /// From the picture nearest in time. `None` if none looked.
    pub optimizers: Option<&'a [Optimizer]>,
}

impl<'a> Sightings<'a> {
    pub fn new(capture: &'a Capture, event: u64) -> Self {
        let distance = |walk: &&Walk| walk.event.abs_diff(event);
        let whole =
            || capture.walks.iter().filter(|walk| walk.partial.is_none() && !walk.holdings.is_empty());
        let of_failure = whole().filter(|walk| walk.reason == WalkReason::OutOfMemory).min_by_key(distance);
        let with_optimizers =
            whole().filter(|walk| walk.optimizers.as_ref().is_some_and(|all| !all.is_empty()));
        Self {
            roles: main_roles(&capture.walks),
            at_moment: of_failure
                .filter(|walk| distance(walk) <= SAME_MOMENT_EVENTS)
                .map(|walk| main_roles(std::slice::from_ref(walk))),
            optimizers: with_optimizers
                .min_by_key(distance)
                .or_else(|| whole().min_by_key(distance))
                .and_then(|walk| walk.optimizers.as_deref()),
        }
    }

    pub fn role(&self, origin: OriginId) -> Option<Role> {
        self.roles.get(&origin).copied().flatten()
    }

    /// Whether an autograd graph held its blocks at the moment. `None` with no picture of it.
    pub fn is_saved(&self, origin: OriginId) -> Option<bool> {
        Some(*self.at_moment.as_ref()?.get(&origin)? == Some(Role::Activation))
    }
}

/// The role of at least half of each origin's bytes.
fn main_roles(walks: &[Walk]) -> FxHashMap<OriginId, Option<Role>> {
    let mut bytes = FxHashMap::<_, FxHashMap<_, u128>>::default();
    for holding in walks.iter().flat_map(|walk| &walk.holdings) {
        *bytes.entry(holding.origin).or_default().entry(holding.role).or_default() +=
            u128::from(holding.bytes);
    }
    let main = |roles: FxHashMap<Option<Role>, u128>| {
        let all: u128 = roles.values().sum();
        roles.into_iter().filter(|&(_, bytes)| 2 * bytes >= all).filter_map(|(role, _)| role).min()
    };
    bytes.into_iter().map(|(origin, roles)| (origin, main(roles))).collect()
}
