//! A host as a reader has it: an ordinary user with sudo, and its own /etc, /var, /run and processes.

use std::fs;
use std::path::Path;

use hip_testkit::lab::{Host, Outcome, Process, program, wait_for};

const AS_READER: &str = "setpriv --reuid reader --regid reader --clear-groups";
const ENVIRONMENT: &str = "env -i -C /home/reader HOME=/home/reader USER=reader LC_ALL=C \
                           PATH=/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin";

pub struct Machine {
    /// Every process of the machine ends with this one.
    init: Process,
    running: Vec<Process>,
    pub host: Host,
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

impl Machine {
    pub fn boot(host: Host, ssh_key: &Path) -> Self {
        fs::write(host.path("machine.sh"), include_str!("machine.sh")).unwrap();
        let mut init = host.spawn(&format!(
            "exec unshare --mount-proc --uts --pid --kill-child sh machine.sh {} {} {}",
            host.name,
            quoted(program("hipd").parent().unwrap().to_str().unwrap()),
            quoted(ssh_key.to_str().unwrap()),
        ));
        wait_for("the machine", || {
            assert!(!init.has_exited());
            init.output().contains("ready")
        });
        Self { init, running: Vec::new(), host }
    }

    fn inside(&self, script: &str) -> String {
        let namespaces = format!("/proc/{}/ns", self.init.id());
        format!(
            "exec nsenter --mount={namespaces}/mnt --uts={namespaces}/uts \
             --pid={namespaces}/pid_for_children {ENVIRONMENT} {AS_READER} \
             setsid bash -o pipefail -ec {}",
            quoted(script)
        )
    }

    /// Standard error goes to standard output, as on a terminal.
    pub fn run(&self, script: &str) -> Outcome {
        let mut process = self.host.spawn(&self.inside(script));
        Outcome { code: process.wait().code(), stdout: process.output(), stderr: String::new() }
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.run(script).success()
    }

    /// Runs a command as if in a terminal of its own.
    pub fn start(&mut self, command: &str) -> &mut Process {
        let script = format!("echo $$ >.job{}; exec {command}", self.running.len());
        self.running.push(self.host.spawn(&self.inside(&script)));
        self.running.last_mut().unwrap()
    }

    /// Ends the command that was started last.
    pub fn stop(&mut self) {
        let mut process = self.running.pop().unwrap();
        self.sh(&format!("kill $(cat .job{})", self.running.len()));
        process.wait();
    }

    pub fn start_hipd(&mut self) {
        self.start("sudo hipd");
        wait_for("hipd", || self.run("hipctl status").code == Some(0));
    }

    pub fn start_sshd(&mut self) {
        self.start("sudo /usr/sbin/sshd -De").wait_for_output("Server listening on ::");
    }

    /// Runs nginx with these lines in its `server` block.
    pub fn start_web_server(&self, port: u16, lines: &str) {
        let server = format!("listen {port}; listen [::]:{port}; {lines}");
        self.write("nginx.conf", &format!("events {{}} http {{ server {{ {server} }} }}"));
        self.sh("sudo nginx -c ~/nginx.conf");
    }

    /// Removes the programs, and leaves a stand-in for cargo that can install them again.
    pub fn uninstall(&self) {
        self.write("/usr/local/bin/cargo", include_str!("cargo.sh"));
        self.sh("sudo chmod +x /usr/local/bin/cargo; sudo rm /usr/local/bin/hip*");
    }

    /// A file outside the home folder is written as root.
    pub fn write(&self, file: &str, text: &str) {
        let sudo = if file.starts_with('/') { "sudo" } else { "" };
        self.sh(&format!("printf %s {} | {sudo} tee {file}", quoted(text)));
    }

    /// In TOML, top-level keys must come before the first table.
    pub fn add_settings(&self, file: &str, text: &str) {
        let old = self.sh(&format!("test ! -e {file} || cat {file}"));
        let parts = if text.starts_with('[') { [&old, text] } else { [text, &old] };
        self.write(file, &parts.join("\n"));
    }
}
