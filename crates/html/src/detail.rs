//! How much of a process a page keeps.

/// The most rows that a long list keeps. Every other limit follows from it.
#[derive(Clone, Copy)]
pub struct Detail {
    pub rows: usize,
}

impl Detail {
    pub fn decreasing() -> impl Iterator<Item = Self> {
        [2048, 1024, 512, 128, 32, 8, 2].into_iter().map(|rows| Self { rows })
    }

    pub fn few(self) -> usize {
        self.rows.isqrt()
    }

    pub fn stacks(self) -> usize {
        self.rows * 8
    }

    /// The most events in one trace, and the most blocks that are live throughout it.
    pub fn events(self) -> usize {
        self.rows * 8
    }

    pub fn frames(self) -> usize {
        (self.rows * 2).min(256)
    }

    pub fn characters(self) -> usize {
        (self.rows * 8).clamp(60, 500)
    }
}

pub fn first<T>(items: &[T], count: usize) -> &[T] {
    &items[..items.len().min(count)]
}

/// At most `limit` items, with the first and the last among them.
pub fn evenly<T>(items: &[T], limit: usize) -> impl Iterator<Item = &T> {
    let count = items.len().min(limit.max(2));
    (0..count).map(move |index| &items[index * (items.len() - 1) / (count - 1).max(1)])
}
