//! One hipd of the demo, as a child process.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Result, bail};
use hip_config::identity;
use hip_control::client;
use hip_control::protocol::Request;
use hip_crypto::KeyAlgorithm;
use hip_wire::Hit;
use serde::de::DeserializeOwned;

pub(super) struct Daemon {
    pub(super) name: &'static str,
    pub(super) hit: Hit,
    folder: PathBuf,
    child: Option<Child>,
}

/// This program again, which is killed when the thread that starts it ends.
pub(super) fn hipd() -> Command {
    let mut command = Command::new("/proc/self/exe");
    hip_syscalls::kill_with_parent(command.arg0("hipd"));
    command
}

impl Daemon {
    pub(super) fn new(name: &'static str, parent: &Path) -> Result<Self> {
        let folder = parent.join(name);
        let hit = identity::create(&folder.join("identity.pem"), KeyAlgorithm::default())?.hit();
        Ok(Self { name, hit, folder, child: None })
    }

    pub(super) fn as_peer(&self, address: impl std::fmt::Display) -> String {
        format!(
            "[[peer]]\nname = '{}'\nhit = '{}'\naddresses = ['{address}']\n",
            self.name, self.hit
        )
    }

    /// Returns once the daemon is ready.
    pub(super) fn start(&mut self, flags: &[&str], settings: &str) -> Result<()> {
        let (config, log) = (self.folder.join("hipd.toml"), self.folder.join("hipd.log"));
        fs::write(&config, format!("identity = 'identity.pem'\nsocket = 'hipd.sock'\n{settings}"))?;
        let child =
            hipd().args(flags).arg("--config").arg(config).stderr(File::create(&log)?).spawn()?;
        let (socket, child) = (self.socket(), self.child.insert(child));
        for _ in 0..3000 {
            if socket.exists() {
                return Ok(());
            }
            if child.try_wait()?.is_some() {
                break;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        bail!("{}'s daemon did not start:\n{}", self.name, fs::read_to_string(log)?.trim_end())
    }

    pub(super) fn socket(&self) -> PathBuf {
        self.folder.join("hipd.sock")
    }

    pub(super) fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        client::call(&self.socket(), request)
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            child.kill().and_then(|()| child.wait()).ok();
        }
    }
}
