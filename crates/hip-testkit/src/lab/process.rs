//! Child processes that do not outlive their test.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Output, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::wait_for;

#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Outcome {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl Outcome {
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Checks for exit status 1, and for `cause` in standard error.
    #[track_caller]
    pub fn fails_with(&self, cause: &str) {
        assert!(
            self.code == Some(1) && self.stderr.contains(cause),
            "expected {cause:?} in {self:?}"
        );
    }
}

/// Killed when dropped. If a test is failing then, its output is shown.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub(super) fn spawn(command: &mut Command, log: PathBuf) -> Self {
        let file = File::create(&log).unwrap();
        let child =
            command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file).spawn();
        Self { child: child.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}")), log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The file that takes its output, and that outlives it.
    pub fn log(&self) -> PathBuf {
        self.log.clone()
    }

    /// Standard output and standard error so far.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_output(&self, text: &str) {
        wait_for(text, || self.output().contains(text));
    }

    /// Its user and its capabilities, which all its threads must share and be unable to add to.
    #[track_caller]
    pub fn privileges(&self) -> (u64, u64) {
        let of_thread = |thread: fs::DirEntry| {
            let status = fs::read_to_string(thread.path().join("status")).ok()?;
            let field = |name: &str, radix| {
                let text = status.split(name).nth(1).unwrap().split_whitespace().next().unwrap();
                u64::from_str_radix(text, radix).unwrap()
            };
            assert_eq!([field("NoNewPrivs:", 10), field("CapAmb:", 16)], [1, 0]);
            Some((field("Uid:", 10), field("CapPrm:", 16)))
        };
        let threads = fs::read_dir(format!("/proc/{}/task", self.id())).unwrap();
        let all: Vec<_> = threads.flatten().filter_map(of_thread).collect();
        assert!(all.len() > 1 && all.iter().all(|&one| one == all[0]), "{all:?}");
        all[0]
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.id() as i32), signal).unwrap();
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn wait(&mut self) -> ExitStatus {
        wait_for("the process to end", || self.has_exited());
        self.child.wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
        if std::thread::panicking() {
            eprintln!("--- {}\n{}", self.log.display(), self.output());
        }
    }
}
