//! Vector clocks over streams.

/// The `tick`th piece of work on a stream.
#[derive(Clone, Copy)]
pub struct Stamp {
    pub stream: u64,
    pub tick: u64,
}

/// A set of work, given as the last tick of each stream that is included. Finished work is left out to keep
/// it short.
#[derive(Clone, Default)]
pub struct Clock(pub Vec<Stamp>);

impl Clock {
    pub fn covers(&self, stamp: Stamp) -> bool {
        self.0.iter().any(|known| known.stream == stamp.stream && known.tick >= stamp.tick)
    }

    pub fn add(&mut self, stamp: Stamp) {
        match self.0.iter_mut().find(|known| known.stream == stamp.stream) {
            Some(known) => known.tick = known.tick.max(stamp.tick),
            None => self.0.push(stamp),
        }
    }

    pub fn join(&mut self, other: &Self) {
        other.0.iter().for_each(|stamp| self.add(*stamp));
    }
}
