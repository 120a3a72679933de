//! One host: a namespace, a folder, an identity and perhaps a daemon.

use std::fs::{self, File};
use std::net::{Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};

use hip_crypto::{Identity, KeyAlgorithm};
use hip_wire::Hit;
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::signal::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::{Outcome, Process, program, wait_for};
use crate::SeededRandom;

pub struct Host {
    pub name: String,
    pub hit: Hit,
    /// Where a host without a namespace listens.
    pub loopback: Option<SocketAddr>,
    /// A folder with another build, whose programs this host runs in place of ours.
    pub programs: Option<PathBuf>,
    daemon: Option<Process>,
    namespace: Option<File>,
    processes: AtomicUsize,
    folder: TempDir,
}

impl Host {
    /// Needs root.
    pub fn new(name: &str) -> Self {
        let make = || {
            unshare(CloneFlags::CLONE_NEWNET)
                .map(|()| File::open("/proc/thread-self/ns/net").unwrap())
        };
        let namespace =
            std::thread::spawn(make).join().unwrap().expect("network namespaces need root");
        let host = Self::with(name, Some(namespace), None);
        host.sh("ip link set lo up");
        for scope in ["all", "default"] {
            host.sysctl(&format!("ipv6/conf/{scope}/accept_dad"), "0");
        }
        host
    }

    /// A host for a daemon without an interface, which needs no privileges.
    pub fn on_loopback(name: &str) -> Self {
        // An address of its own, so that no other test can take the port meanwhile.
        static HOSTS: AtomicUsize = AtomicUsize::new(2);
        let [.., high, low] = std::process::id().to_be_bytes();
        let address = [127, high.clamp(1, 254), low, HOSTS.fetch_add(1, Ordering::Relaxed) as u8];
        Self::with(
            name,
            None,
            UdpSocket::bind(SocketAddr::from((address, 0))).unwrap().local_addr().ok(),
        )
    }

    fn with(name: &str, namespace: Option<File>, loopback: Option<SocketAddr>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut host = Self {
            name: name.into(),
            hit: Hit::NULL,
            loopback,
            programs: None,
            daemon: None,
            namespace,
            processes: 0.into(),
            folder,
        };
        let seed = name.bytes().fold(0u64, |seed, byte| seed.rotate_left(8) ^ u64::from(byte));
        host.set_identity(
            &Identity::generate(KeyAlgorithm::EcdsaP256, &mut SeededRandom::new(seed)).unwrap(),
        );
        host
    }

    pub fn set_identity(&mut self, identity: &Identity) {
        fs::write(self.path("identity.pem"), identity.to_pem().unwrap().as_bytes()).unwrap();
        fs::set_permissions(self.path("identity.pem"), PermissionsExt::from_mode(0o600)).unwrap();
        self.hit = identity.hit();
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    pub fn at_hit(&self, port: u16) -> SocketAddr {
        (Ipv6Addr::from(self.hit), port).into()
    }

    pub fn namespace_path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.namespace.as_ref().unwrap().as_raw_fd())
    }

    /// Sockets and processes that `job` makes belong to this host.
    pub fn enter<T: Send>(&self, job: impl FnOnce() -> T + Send) -> T {
        let inside = || {
            self.namespace
                .iter()
                .for_each(|namespace| setns(namespace, CloneFlags::CLONE_NEWNET).unwrap());
            job()
        };
        std::thread::scope(|scope| scope.spawn(inside).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// Sets a key under /proc/sys/net.
    pub fn sysctl(&self, key: &str, value: &str) {
        self.enter(|| fs::write(format!("/proc/sys/net/{key}"), value).unwrap());
    }

    /// Runs a shell script in the host's folder, with our programs on the path.
    pub fn try_sh(&self, script: &str) -> Outcome {
        self.enter(|| self.shell(script).stdin(Stdio::null()).output().unwrap().into())
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.try_sh(script).success()
    }

    #[track_caller]
    pub fn nft(&self, commands: &str) {
        self.sh(&format!("nft -f - <<'END'\n{commands}\nEND"));
    }

    /// The script should end in `exec`, so that signals reach its program.
    pub fn spawn(&self, script: &str) -> Process {
        let log = self.path(&format!(
            "{}-{}.log",
            self.name,
            self.processes.fetch_add(1, Ordering::Relaxed)
        ));
        self.enter(|| Process::spawn(&mut self.shell(script), log))
    }

    fn shell(&self, script: &str) -> Command {
        let path = format!(
            "{}{}:{}:/usr/sbin:/sbin",
            self.programs.iter().map(|folder| format!("{}:", folder.display())).collect::<String>(),
            program("hipd").parent().unwrap().display(),
            std::env::var("PATH").unwrap()
        );
        let mut command = Command::new("sh");
        command
            .args(["-ec", script])
            .current_dir(&self.folder)
            .env("PATH", path)
            .env("LC_ALL", "C");
        command
    }

    /// This host as a `[[peer]]` table, to which more keys may be appended.
    pub fn as_peer(&self, addresses: &[&str]) -> String {
        let addresses: Vec<_> = addresses
            .iter()
            .map(ToString::to_string)
            .chain(self.loopback.map(|own| own.to_string()))
            .collect();
        format!(
            "[[peer]]\nname = '{}'\nhit = '{}'\naddresses = {addresses:?}\n",
            self.name, self.hit
        )
    }

    /// Writes the config file: the paths, then `text`.
    pub fn configure(&self, text: &str) {
        let unprivileged = |own: SocketAddr| {
            format!(
                "interface = false\nraw_ip = false\nlisten = '{}'\nport = {}\n",
                own.ip(),
                own.port()
            )
        };
        let paths = "identity = 'identity.pem'\nsocket = 'run/hipd.sock'\n";
        fs::write(
            self.path("hipd.toml"),
            [paths, &self.loopback.map(unprivileged).unwrap_or_default(), text].concat(),
        )
        .unwrap();
    }

    pub fn start(&mut self, config: &str) {
        self.configure(config);
        self.launch("exec hipd --config hipd.toml");
    }

    /// Writes hipfw's config file where [`Host::ctl`] looks for one, and runs it.
    pub fn start_firewall(&mut self, config: &str) {
        fs::write(self.path("hipd.toml"), format!("socket = 'run/hipd.sock'\n{config}")).unwrap();
        self.launch("exec hipfw --config hipd.toml");
    }

    /// Runs a script that becomes the daemon, and waits until it is ready.
    pub fn launch(&mut self, script: &str) {
        self.daemon = None;
        let mut daemon = self.spawn(script);
        wait_for("the control socket", || {
            assert!(!daemon.has_exited());
            UnixStream::connect(self.path("run/hipd.sock")).is_ok()
        });
        self.daemon = Some(daemon);
    }

    pub fn daemon(&self) -> &Process {
        self.daemon.as_ref().unwrap()
    }

    /// Sends SIGTERM, and checks for exit status 0.
    pub fn stop(&mut self) {
        let mut daemon = self.daemon.take().unwrap();
        daemon.signal(Signal::SIGTERM);
        assert_eq!(daemon.wait().code(), Some(0));
    }

    /// Kills the daemon and starts it again.
    pub fn reboot(&mut self) {
        self.launch("exec hipd --config hipd.toml");
    }

    pub fn kill(&mut self) {
        self.daemon = None;
    }

    pub fn ctl(&self, arguments: &str) -> Outcome {
        let other = self.programs.as_ref().map(|folder| folder.join("hipctl"));
        let hipctl = other.filter(|path| path.is_file()).unwrap_or_else(|| program("hipctl"));
        self.try_sh(&format!("exec '{}' --config hipd.toml {arguments}", hipctl.display()))
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.ctl(&format!("{arguments} --json")).success()).unwrap()
    }

    /// The entry for `peer` in `hipctl status`, or null.
    pub fn status_of(&self, peer: &Host) -> Value {
        let status = self.json("status");
        let mut entries = status["peers"].as_array().unwrap().iter();
        entries.find(|entry| entry["hit"] == peer.hit.to_string()).cloned().unwrap_or_default()
    }

    #[track_caller]
    pub fn wait_for_state(&self, peer: &Host, state: &str) {
        wait_for(state, || self.status_of(peer)["state"] == state);
    }

    /// The sum of the samples whose name and labels contain `pattern`.
    pub fn metric(&self, pattern: &str) -> u64 {
        let text = self.ctl("metrics").success();
        let samples = text.lines().filter(|line| !line.starts_with('#') && line.contains(pattern));
        samples.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    }

    /// One ping, which must be answered.
    #[track_caller]
    pub fn ping(&self, peer: &Host) {
        self.sh(&format!("ping -n -c1 -W30 {}", peer.hit));
    }

    pub fn reaches(&self, peer: &Host) -> bool {
        self.reaches_address(&peer.hit.to_string())
    }

    pub fn reaches_address(&self, address: &str) -> bool {
        self.try_sh(&format!("ping -n -c1 -W0.3 {address}")).code == Some(0)
    }

    /// Counts the packets that arrive and match an nftables expression, from now on.
    #[track_caller]
    pub fn count_arrivals(&self, expression: &str) -> impl Fn() -> u64 + use<'_> {
        let table = format!("inet count{}", self.processes.fetch_add(1, Ordering::Relaxed));
        let hook = "type filter hook prerouting priority -500";
        self.nft(&format!("table {table} {{ chain every {{ {hook}; {expression} counter; }}; }}"));
        move || {
            let listing = self.sh(&format!("nft list table {table}"));
            listing.split("packets ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap()
        }
    }
}
