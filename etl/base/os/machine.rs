//! What the kernel says about memory, files, mounts and the container.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Makes this process and its descendants the first choice when memory runs out.
pub fn volunteer_for_oom_kill() {
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
}

/// How many processes the kernel has killed in this container for lack of memory.
pub fn oom_kills() -> u64 {
    let counters = ["/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"];
    let text = counters.iter().find_map(|path| std::fs::read_to_string(path).ok()).unwrap_or_default();
    text.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0)
}

pub fn in_container() -> bool {
    ["/.dockerenv", "/run/.containerenv"].iter().any(|sign| Path::new(sign).exists())
        || std::env::var_os("KUBERNETES_SERVICE_HOST").is_some()
}

pub fn hostname() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}

/// Changes when a file is written or replaced, whatever modification time it is given.
#[derive(Clone, Copy, PartialEq)]
pub struct FileVersion {
    pub bytes: u64,
    inode: u64,
    changed_at: (i64, i64),
}

impl FileVersion {
    pub fn of(path: &Path) -> Option<Self> {
        let file = path.metadata().ok()?;
        Some(Self { bytes: file.len(), inode: file.ino(), changed_at: (file.ctime(), file.ctime_nsec()) })
    }
}

/// Stays the same while a file is written, and changes when another takes its name.
#[derive(Clone, Copy, PartialEq)]
pub struct FileIdentity {
    inode: u64,
}

impl FileIdentity {
    pub fn of(path: &Path) -> std::io::Result<Self> {
        Ok(Self { inode: path.metadata()?.ino() })
    }
}

/// The room on the disk that holds the folder of `file`, if it says.
pub fn free_bytes(file: &Path) -> Option<u64> {
    let disk = nix::sys::statvfs::statvfs(&file.with_file_name(".")).ok().filter(|disk| disk.blocks() > 0)?;
    (u128::from(disk.blocks_available()) * u128::from(disk.fragment_size())).try_into().ok()
}

#[derive(Debug, PartialEq)]
pub struct Mount {
    pub point: String,
    pub kind: String,
}

impl Mount {
    /// The mount that holds `path`, which need not exist yet.
    pub fn of(path: &Path) -> Option<Self> {
        let real = path.ancestors().find_map(|ancestor| ancestor.canonicalize().ok())?;
        Self::find(&real, &String::from_utf8_lossy(&std::fs::read("/proc/self/mountinfo").ok()?))
    }

    fn find(path: &Path, mountinfo: &str) -> Option<Self> {
        let mounts = mountinfo.lines().filter_map(|line| {
            let point = line.split(' ').nth(4)?.replace("\\040", " ");
            Some(Self { point, kind: line.split_once(" - ")?.1.split(' ').next()?.to_owned() })
        });
        // Of two mounts on one point the later is on top, and `max_by_key` takes the later.
        mounts.filter(|mount| path.starts_with(&mount.point)).max_by_key(|mount| mount.point.len())
    }

    /// Whether files here go through another machine or program, where SQLite's WAL is unsafe.
    pub fn is_shared(&self) -> bool {
        let families = ["virtiofs", "fakeowner", "9p", "fuse", "vboxsf", "nfs", "cifs", "smb", "drvfs"];
        families.iter().any(|family| self.kind.starts_with(family))
    }

    /// Whether files here vanish with the container.
    pub fn is_throwaway(&self) -> bool {
        let is_layer = ["overlay", "aufs", "btrfs", "zfs"].iter().any(|driver| self.kind.contains(driver));
        in_container() && ((self.point == "/" && is_layer) || self.kind == "tmpfs")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_deepest_mount_decides_whether_a_folder_is_shared() {
        let mountinfo = "1 0 8:1 / / rw - ext4 /dev/sda rw\n\
                         2 1 0:5 / /my\\040data rw shared:1 - fuse.grpcfuse grpcfuse rw\n\
                         3 2 8:2 / /my\\040data/volume rw - ext4 /dev/sdb rw\n";
        let shared = |path: &str| Mount::find(Path::new(path), mountinfo).unwrap().is_shared();
        assert!(shared("/my data/etl.db"));
        assert!(!shared("/my data/volume/etl.db"));
        assert!(!shared("/my database"));
    }
}
