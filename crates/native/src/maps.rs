//! The process's mappings, as the kernel lists them.

use std::ops::Range;

pub struct Mapping {
    pub range: Range<usize>,
    pub offset: usize,
    pub inode: u64,
    pub path: String,
    pub is_writable: bool,
    pub is_code: bool,
}

/// Those that are private and readable. Reading a device's or a shared one could have effects.
pub struct Maps(pub Vec<Mapping>);

impl Maps {
    pub fn read() -> Option<Self> {
        let text = std::fs::read("/proc/thread-self/maps").ok()?;
        Some(Self(String::from_utf8_lossy(&text).lines().filter_map(parse).collect()))
    }

    pub fn at(&self, address: usize) -> Option<&Mapping> {
        self.0
            .get(self.0.partition_point(|mapping| mapping.range.end <= address))
            .filter(|mapping| mapping.range.start <= address)
    }
}

fn parse(line: &str) -> Option<Mapping> {
    let mut fields = line.splitn(6, ' ');
    let hex = |text| usize::from_str_radix(text, 16).ok();
    let ((start, end), access) = (fields.next()?.split_once('-')?, fields.next()?);
    let (offset, inode) = (hex(fields.next()?)?, fields.nth(1)?.parse().ok()?);
    let path = fields.next().unwrap_or_default().trim_start();
    (access.starts_with('r') && access.ends_with('p') && !path.starts_with("/dev/")).then_some(Mapping {
        range: hex(start)?..hex(end)?,
        offset,
        inode,
        path: path.into(),
        is_writable: access.contains('w'),
        is_code: access.contains('x'),
    })
}
