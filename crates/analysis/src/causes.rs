//! Which growing containers are one bug, and so make one finding.

use rustc_hash::FxHashMap;

use super::claims::Claim;
use super::history::total;
use super::paths;
use vramtrace_capture::Holder;

/// Past this many containers in one memory, the smallest are left apart: the search takes quadratic time.
const MAX_CONTAINERS: usize = 200;

/// For the shape of each container that grows, that of the container whose finding it belongs to.
///
/// A container that lies in an entry of another grows only because that one does. Two containers that keep the
/// same blocks are one leak with two holders.
pub fn causes(claims: &[&Claim]) -> FxHashMap<Holder, Holder> {
    let mut by_container = FxHashMap::<Holder, Vec<&Claim>>::default();
    for claim in claims {
        if let Some(container) = claim.holding.and_then(paths::container) {
            by_container.entry(paths::shape(container)).or_default().push(claim);
        }
    }
    let bytes = |claims: &mut dyn Iterator<Item = &&Claim>| total(claims.map(|claim| claim.amount.bytes));
    let mut groups: Vec<_> = by_container.into_iter().collect();
    groups.sort_by_cached_key(|(container, claims)| {
        (std::cmp::Reverse(bytes(&mut claims.iter())), container.clone())
    });
    groups.truncate(MAX_CONTAINERS);

    let belongs_to = |(container, claims): &(Holder, Vec<&Claim>), other: &Holder| {
        let is_shared = |claim: &&&Claim| {
            let mut others = claim.holding.iter().flat_map(|holding| &holding.also);
            others.any(|also| paths::is_inside(also, other))
        };
        paths::is_inside(container, other)
            || bytes(&mut claims.iter().filter(is_shared)) > bytes(&mut claims.iter()) / 2
    };
    let mut leaders: Vec<usize> = (0..groups.len()).collect();
    for (at, group) in groups.iter().enumerate() {
        for other in (0..groups.len()).filter(|&other| other != at && belongs_to(group, &groups[other].0)) {
            let (from, to) = (leaders[at], leaders[other]);
            leaders.iter_mut().filter(|leader| **leader == from).for_each(|leader| *leader = to);
        }
    }
    groups
        .iter()
        .zip(leaders)
        .map(|((container, _), leader)| (container.clone(), groups[leader].0.clone()))
        .collect()
}
