//! A control group that holds a process to a small share of one core.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

pub(crate) const PERCENT: u32 = 2;
/// The least that the kernel allows.
const QUOTA_MICROS: u32 = 1000;

/// Drop it after its process has ended.
pub(crate) struct CpuCap(PathBuf);

impl CpuCap {
    pub(crate) fn new() -> io::Result<Self> {
        let (version_1, period) = (Path::new("/sys/fs/cgroup/cpu"), QUOTA_MICROS * 100 / PERCENT);
        let is_version_1 = version_1.join("cpu.cfs_quota_us").exists();
        let this = Self(
            if is_version_1 { version_1 } else { Path::new("/sys/fs/cgroup") }.join("hip-bench"),
        );
        // It may be left from a run that was killed.
        fs::remove_dir(&this.0).ok();
        fs::create_dir(&this.0)?;
        if is_version_1 {
            this.set("cpu.cfs_period_us", &period.to_string())?;
            this.set("cpu.cfs_quota_us", &QUOTA_MICROS.to_string())?;
        } else {
            this.set("cpu.max", &format!("{QUOTA_MICROS} {period}"))?;
        }
        Ok(this)
    }

    pub(crate) fn hold(&self, process: u32) -> io::Result<()> {
        self.set("cgroup.procs", &process.to_string())
    }

    fn set(&self, file: &str, value: &str) -> io::Result<()> {
        io::Write::write_all(
            &mut fs::File::options().write(true).open(self.0.join(file))?,
            value.as_bytes(),
        )
    }
}

impl Drop for CpuCap {
    fn drop(&mut self) {
        fs::remove_dir(&self.0).ok();
    }
}
