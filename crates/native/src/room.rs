//! How much more memory the process may take.
//!
//! Rust aborts when memory is refused, and the kernel kills a container that passes its limit. So a walk asks first,
//! and leaves most of what is left to the program.

use std::path::Path;

/// A walk takes at most one part in this many.
const SHARE: u64 = 4;
/// What the walker's stack, its malloc arena and the debug information take, however small the picture.
const FIXED_BYTES: u64 = 96 << 20;
/// What a vertex takes, with its share of the edges and of the search.
const VERTEX_BYTES: u64 = 512;
const FEWEST_VERTICES: u64 = 1 << 14;
const MOST_VERTICES: u64 = 1 << 20;

/// The size of the largest picture that the process has room for.
#[derive(Clone, Copy)]
pub struct Room {
    pub(crate) vertices: usize,
}

impl Room {
    /// `None` if there is too little for any picture.
    pub fn now() -> Option<Self> {
        let data = under_limit(libc::RLIMIT_DATA, "VmData:");
        let left = [addresses(), data, on_machine(), in_cgroups()].into_iter().flatten().min();
        let vertices = (left.unwrap_or(u64::MAX) / SHARE).checked_sub(FIXED_BYTES)? / VERTEX_BYTES;
        (vertices >= FEWEST_VERTICES).then_some(Self { vertices: vertices.min(MOST_VERTICES) as usize })
    }
}

/// Whether a file of this size may be mapped for good.
pub(crate) fn may_map(bytes: u64) -> bool {
    addresses().is_none_or(|left| bytes <= left / SHARE)
}

fn addresses() -> Option<u64> {
    under_limit(libc::RLIMIT_AS, "VmSize:")
}

fn under_limit(resource: libc::__rlimit_resource_t, used: &str) -> Option<u64> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: `limit` is a valid place for the answer.
    unsafe { libc::getrlimit(resource, &mut limit) };
    let limit = Some(limit.rlim_cur).filter(|&limit| limit != libc::RLIM_INFINITY)?;
    let used = read("/proc/thread-self/status").and_then(|status| number_after(used, &status));
    Some(used.map_or(0, |kibibytes| limit.saturating_sub(kibibytes << 10)))
}

fn on_machine() -> Option<u64> {
    let figures = read("/proc/meminfo")?;
    let bytes = |name| Some(number_after(name, &figures)? << 10);
    let is_strict = read("/proc/sys/vm/overcommit_memory").is_some_and(|mode| mode.trim() == "2");
    let uncommitted = || Some(bytes("CommitLimit:")?.saturating_sub(bytes("Committed_AS:")?));
    bytes("MemAvailable:").into_iter().chain(is_strict.then(uncommitted).flatten()).min()
}

fn in_cgroups() -> Option<u64> {
    in_cgroups_under(Path::new("/sys/fs/cgroup"), &read("/proc/self/cgroup")?)
}

/// Each group above the process's may have a limit too. Cached files count as room, since the kernel drops them.
fn in_cgroups_under(mount: &Path, memberships: &str) -> Option<u64> {
    let least = |membership: &str| {
        let (controllers, own) = membership.split_once(':')?.1.split_once(':')?;
        let (folder, limit, used) = match controllers {
            "" => ("", "memory.max", ["anon ", "shmem "]),
            "memory" => ("memory", "memory.limit_in_bytes", ["total_rss ", "total_shmem "]),
            _ => return None,
        };
        let left = |group: &Path| {
            let group = mount.join(folder).join(group);
            let limit: u64 = read(group.join(limit))?.trim().parse().ok()?;
            let figures = read(group.join("memory.stat"))?;
            Some(limit.saturating_sub(used.iter().filter_map(|name| number_after(name, &figures)).sum()))
        };
        Path::new(own.trim_start_matches('/')).ancestors().filter_map(left).min()
    };
    memberships.lines().filter_map(least).min()
}

fn read(path: impl AsRef<Path>) -> Option<String> {
    Some(String::from_utf8_lossy(&std::fs::read(path).ok()?).into_owned())
}

fn number_after(name: &str, text: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::in_cgroups_under;

    #[test]
    fn the_tightest_cgroup_counts_in_either_version() {
        let mount = tempfile::tempdir().unwrap();
        for (group, file, limit, figures) in [
            ("job", "memory.max", "1000", "anon 600\nfile 390\nshmem 100\nanon_thp 7\n"),
            ("job/task", "memory.max", "max", "anon 50\n"),
            ("job/task/own", "memory.max", "900", "anon 50\n"),
            ("memory", "memory.limit_in_bytes", "500", "rss 1\ntotal_rss 300\n"),
        ] {
            let group = mount.path().join(group);
            std::fs::create_dir_all(&group).unwrap();
            std::fs::write(group.join(file), limit).unwrap();
            std::fs::write(group.join("memory.stat"), figures).unwrap();
        }
        let left = |memberships| in_cgroups_under(mount.path(), memberships);
        assert_eq!(left("0::/job/task/own\n"), Some(300));
        // A container sees its own group at the mount, whatever the path says.
        assert_eq!(left("5:cpu:/job\n4:memory:/docker/1234\n0::/\n"), Some(200));
        assert_eq!(left("0::/elsewhere\n"), None);
    }
}
