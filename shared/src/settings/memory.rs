//! How much memory a worker may spend on request bodies.

use std::fs;
use std::path::Path;

use super::Settings;

/// The default of `max-buffered` for each event loop, where memory is plentiful.
const DEFAULT: usize = 256 << 20;

/// `max-buffered`, whose default depends on the cgroup and on the number of workers.
#[derive(Clone, Copy, Debug)]
pub struct BufferLimit {
    each: usize,
    /// What all workers may hold together.
    together: usize,
    at_least: usize,
}

impl BufferLimit {
    /// Reads the cgroup's limit, unless the setting is given.
    pub fn new(settings: &Settings) -> Self {
        Self::under(settings, || cgroup_limit(Path::new("/")))
    }

    fn under(settings: &Settings, cgroup: impl FnOnce() -> Option<usize>) -> Self {
        let (each, together) = match settings.max_buffered {
            Some(given) => (given, None),
            None => (DEFAULT * settings.loops.unwrap_or(1), cgroup().map(|limit| limit / 4)),
        };
        Self { each, together: together.unwrap_or(usize::MAX), at_least: settings.max_body }
    }

    /// The limit for one of so many workers.
    pub fn among(self, workers: usize) -> usize {
        self.each.min(self.together / workers.max(1)).max(self.at_least)
    }
}

/// The lowest memory limit of this process's cgroup and of those above it; see cgroups(7).
fn cgroup_limit(root: &Path) -> Option<usize> {
    let limit_of = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (mount, file) = match controllers {
            "" => ("sys/fs/cgroup", "memory.max"),
            "memory" => ("sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => return None,
        };
        // In a container the mount may begin at the group, whose own path then leads nowhere.
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        let read = |group| fs::read_to_string(root.join(mount).join(group).join(file)).ok();
        groups.filter_map(|group| read(group)?.trim().parse().ok()).min()
    };
    fs::read_to_string(root.join("proc/self/cgroup")).ok()?.lines().filter_map(limit_of).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_with(files: &[(&str, &str)]) -> Option<usize> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        cgroup_limit(root.path())
    }

    #[test]
    fn the_lowest_limit_up_the_hierarchy_counts_in_both_versions() {
        let version_2 = [
            ("proc/self/cgroup", "0::/pod/app\n"),
            ("sys/fs/cgroup/pod/app/memory.max", "max\n"),
            ("sys/fs/cgroup/pod/memory.max", "500\n"),
            ("sys/fs/cgroup/memory.max", "900\n"),
        ];
        assert_eq!(limit_with(&version_2), Some(500));
        assert_eq!(limit_with(&version_2[..2]), None);
        let version_1 = [
            ("proc/self/cgroup", "5:cpu:/\n4:memory:/docker/1f\n0::/\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "700\n"),
        ];
        assert_eq!(limit_with(&version_1), Some(700));
    }

    #[test]
    fn the_default_is_a_share_of_a_quarter_and_no_limit_is_below_max_body() {
        let mebibytes = |given: Option<usize>, cgroup: usize, workers| {
            let settings = Settings { max_buffered: given.map(|n| n << 20), ..Settings::default() };
            BufferLimit::under(&settings, || Some(cgroup << 20)).among(workers) >> 20
        };
        assert_eq!([1, 2, 64].map(|workers| mebibytes(None, 512, workers)), [128, 64, 16]);
        assert_eq!(mebibytes(None, 65_536, 2), 256);
        assert_eq!([1, 400].map(|given| mebibytes(Some(given), 512, 2)), [16, 400]);
    }
}
