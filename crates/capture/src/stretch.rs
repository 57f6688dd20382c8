//! The stretches of a run for which every allocation and free is known, and the blocks at any moment in one.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::{Action, Block, Capture, Ending, Event, Layout, Space, WalkReason};

/// One device's events around a peak or a shortage, which later ones would have overwritten.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Excerpt {
    pub device: u8,
    /// Oldest first.
    pub events: Vec<Event>,
    /// What was live after the last of them.
    pub end: Layout,
}

/// A complete run of events, and the blocks that were live after the last of them.
#[derive(Clone, Copy)]
pub struct Stretch<'a> {
    capture: &'a Capture,
    events: &'a [Event],
    blocks: &'a [Block],
    end: u64,
}

/// A block, from its birth until the event that freed it. Its birth is 0 if that was before the stretch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lifetime {
    pub block: Block,
    pub death: Option<u64>,
}

impl Lifetime {
    pub fn is_live_at(&self, event: u64) -> bool {
        self.block.birth <= event && self.death.is_none_or(|death| event < death)
    }
}

impl Capture {
    /// The stretches that are known for a device, or with `None` for the host. The most recent is first.
    pub fn stretches(&self, device: Option<u8>) -> impl Iterator<Item = Stretch<'_>> {
        let stretch = |events, blocks, end| Stretch { capture: self, events, blocks, end };
        // A file that was cut short may have lost some of either.
        let recent = (!self.truncated).then(|| stretch(&self.events, &self.blocks, self.process.events));
        let excerpts = self.excerpts.iter().filter(move |it| Some(it.device) == device);
        let excerpts = excerpts.map(move |it| stretch(&it.events, &it.end.blocks, it.end.event));
        let layout = self.layout.iter().map(move |it| stretch(&[], &it.blocks, it.event));
        recent.into_iter().chain(excerpts).chain(layout)
    }

    /// The blocks that were live at an event, if a stretch has it. Those of other memories may be among them.
    pub fn blocks_at(&self, device: Option<u8>, event: u64) -> Option<Vec<Block>> {
        let stretch = self
            .stretches(device)
            .filter(|it| it.span().contains(&event))
            .min_by_key(|it| it.events.len())?;
        Some(stretch.lives().iter().filter(|life| life.is_live_at(event)).map(|life| life.block).collect())
    }

    /// The event at which the report was asked for, or at which the program's last line had run. After an exit,
    /// only a walk tells where teardown began.
    pub fn now_event(&self) -> Option<u64> {
        let at_exit = self.walks.last().filter(|walk| walk.reason == WalkReason::Exit);
        at_exit
            .map(|walk| walk.event)
            .or((self.process.ending != Ending::Exited).then_some(self.process.events))
    }
}

impl Stretch<'_> {
    /// The range of events that this stretch covers.
    pub fn span(&self) -> RangeInclusive<u64> {
        self.events.first().map_or(self.end, |first| first.event.saturating_sub(1))..=self.end
    }

    /// Every block that was live at some time in this stretch, in no order.
    pub fn lives(&self) -> Vec<Lifetime> {
        // Pages that are not mapped all have address 0, so one key may have several blocks.
        let key = |block: &Block| (self.capture.origin(block.origin).space, block.address, block.size);
        let mut open = HashMap::<(Space, u64, u64), Vec<Block>>::new();
        let (mut lives, mut last_free) = (Vec::new(), HashMap::new());
        for &Event { event, action, address, size, stream, origin } in self.events {
            let block = Block { address, size, stream, birth: event, origin, thread: 0 };
            let alike = open.entry(key(&block)).or_default();
            if action == Action::Allocate {
                alike.push(block);
            } else {
                let birth = alike.pop().map_or(0, |born| born.birth);
                lives.push(Lifetime { block: Block { birth, ..block }, death: Some(event) });
                last_free.insert(key(&block), event);
            }
        }
        // The blocks of a running process are read before its events, so some may have come or gone since.
        for block in self.blocks {
            let was_freed = last_free.get(&key(block)).is_some_and(|&freed| freed > block.birth);
            if block.address == 0 || !was_freed {
                open.get_mut(&key(block)).and_then(Vec::pop);
                lives.push(Lifetime { block: *block, death: None });
            }
        }
        let mut later: Vec<Block> = open.into_values().flatten().collect();
        later.sort_unstable_by_key(|block| (block.birth, block.address));
        lives.extend(later.into_iter().map(|block| Lifetime { block, death: None }));
        lives
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Origin, OriginId, Process};

    #[test]
    fn any_moment_of_a_stretch_has_its_own_blocks() {
        let origin = OriginId(1);
        let block = |address, birth| Block { address, size: 8, birth, origin, ..Block::default() };
        let event = |event, action, address| Event { event, action, address, size: 8, stream: 0, origin };
        let mut capture = Capture::new(Process { events: 15, ..Process::default() });
        capture.origins.push(Origin::default());
        // 200 is older than the stretch, and its address is used again. The last two events came after the blocks were read.
        capture.blocks = vec![block(100, 1), block(200, 12), block(300, 13)];
        capture.events = vec![
            event(11, Action::Free, 200),
            event(12, Action::Allocate, 200),
            event(13, Action::Allocate, 300),
            event(14, Action::Free, 300),
            event(15, Action::Allocate, 400),
        ];
        let addresses = |event| {
            let mut found: Vec<_> = capture.blocks_at(Some(0), event)?.iter().map(|it| it.address).collect();
            found.sort_unstable();
            Some(found)
        };
        let expected: [&[u64]; 6] =
            [&[100, 200], &[100], &[100, 200], &[100, 200, 300], &[100, 200], &[100, 200, 400]];
        assert_eq!((10..=15).filter_map(addresses).collect::<Vec<_>>(), expected);
        assert_eq!([addresses(9), addresses(16)], [None, None]);
    }
}
