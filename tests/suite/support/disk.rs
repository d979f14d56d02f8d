//! Disks of a test's own.

use std::path::PathBuf;
use std::process::Command;

/// A file system that is unmounted when the test ends.
pub struct Mounted(PathBuf);

impl Mounted {
    pub fn by(command: &mut Command, point: PathBuf) -> Self {
        std::fs::create_dir_all(&point).unwrap();
        assert!(command.arg(&point).status().unwrap().success());
        Self(point)
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}
