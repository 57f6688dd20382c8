//! PyTorch's snapshot files: their names, and reading one as a capture.

use std::ops::Range;
use std::path::Path;

use vramtrace_capture::Capture;
use vramtrace_snapshot::{self as torch, Events, Snapshot, SnapshotError};

use crate::failure::{Failure, Result};
use crate::file_type::Encoding;

pub fn is_named_like_one(path: &Path) -> bool {
    let name = unpacked_name(path).to_ascii_lowercase();
    name.ends_with(".pickle") || name.ends_with(".pkl")
}

pub fn read(path: &Path, encoding: Encoding, events: Events) -> Result<Capture> {
    let name = path.display().to_string();
    let mut capture = import(path, encoding, events).map_err(|error| match error {
        SnapshotError::Io(error) => Failure::io("read", path, &error),
        SnapshotError::Malformed(_) if encoding.is_json => Failure::new(format_args!(
            "{name}: this JSON is {error}; name a capture, or a file from torch.cuda.memory._dump_snapshot(FILE)"
        )),
        _ => Failure::new(format_args!("{name}: {error}")),
    })?;
    // A snapshot does not say which rank wrote it, so only its name can.
    capture.process.rank = rank_digits(&name).and_then(|digits| name[digits].parse().ok());
    capture.process.command = vec![name];
    Ok(capture)
}

fn import(path: &Path, encoding: Encoding, events: Events) -> std::result::Result<Capture, SnapshotError> {
    Snapshot::check_size(path.metadata()?.len())?;
    let open = || encoding.open(path);
    let snapshot = if encoding.is_json { Snapshot::from_json(open()?) } else { Snapshot::from_pickle(open) };
    Ok(torch::import(&snapshot?, events)?)
}

/// `out/rank*.pickle`, for `out/rank3.pickle.gz`.
pub fn name_for_every_rank(path: &Path) -> String {
    let mut name = unpacked_name(path);
    if let Some(digits) = rank_digits(&name) {
        name.replace_range(digits, "*");
    }
    name
}

fn unpacked_name(path: &Path) -> String {
    path.display().to_string().trim_end_matches(".gz").to_owned()
}

/// Where the number is in `rank3`, `Rank_3` or `rank-3`, in the file's name or else in its folder's.
fn rank_digits(path: &str) -> Option<Range<usize>> {
    let path = path.to_ascii_lowercase();
    let folder_name = path.rmatch_indices('/').nth(1).map_or(0, |(slash, _)| slash);
    path.rmatch_indices("rank").take_while(|&(at, _)| at >= folder_name).find_map(|(at, word)| {
        let number = path[at + word.len()..].trim_start_matches(['_', '-']);
        let (start, length) =
            (path.len() - number.len(), number.bytes().take_while(u8::is_ascii_digit).count());
        (length > 0).then_some(start..start + length)
    })
}
