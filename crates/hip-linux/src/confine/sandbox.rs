//! Landlock, which keeps a daemon from all files that it does not need.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use hip_config::ordered;
use landlock::{
    ABI, Access, AccessFs, BitFlags, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetStatus, Scope, make_bitflags,
};

use super::files::{Needs, Use, is_special};
use super::links;

/// For the C library's name services, and TLS's certificates.
const SYSTEM: [&str; 8] =
    ["/etc", "/usr", "/lib", "/lib64", "/nix/store", "/gnu/store", "/proc", "/dev/urandom"];
const NAME_SERVICE_FILES: [&str; 2] = ["/etc/resolv.conf", "/etc/hosts"];
/// A network manager points resolv.conf at a folder in here, which it may make or make anew after our
/// start. A rule can name only a folder that exists.
const RUNTIME: &str = "/run";
const SYSCTLS: &str = "/proc/sys/net";

pub(super) struct Granted {
    granted_paths: Vec<(PathBuf, Use)>,
    /// procfs makes new inodes for what is not held open, and a rule knows only the old one.
    _sysctls: Option<PathFd>,
}

/// `None` if the kernel has no Landlock.
pub(super) fn restrict(needs: &Needs, sets_sysctls: bool) -> Result<Option<Granted>> {
    let system = SYSTEM.iter().filter_map(|path| Path::new(path).canonicalize().ok());
    let system = system.chain(NAME_SERVICE_FILES.iter().flat_map(|file| to_read(Path::new(file))));
    let system = system.chain(certificate_folders()).map(|path| (path, Use::Read));
    let granted_paths = ordered::distinct(system.chain(granted_paths(needs)));

    let mut ruleset = Ruleset::default()
        .handle_access(AccessFs::from_all(ABI::V5))?
        .scope(Scope::Signal)?
        .create()?;
    let rules = granted_paths.iter().map(|(place, usage)| (place.as_path(), rights(*usage)));
    for (place, rights) in rules.chain([(Path::new(RUNTIME), AccessFs::ReadFile.into())]) {
        if let Ok(opened) = PathFd::new(place) {
            ruleset = ruleset.add_rule(PathBeneath::new(opened, rights))?;
        }
    }
    let sysctls = PathFd::new(SYSCTLS).ok().filter(|_| sets_sysctls);
    if let Some(opened) = &sysctls {
        let rights = make_bitflags!(AccessFs::{WriteFile | Truncate});
        ruleset = ruleset.add_rule(PathBeneath::new(opened, rights))?;
    }
    let is_enforced = ruleset.restrict_self()?.ruleset != RulesetStatus::NotEnforced;
    Ok(is_enforced.then_some(Granted { granted_paths, _sysctls: sysctls }))
}

fn granted_paths(needs: &Needs) -> impl Iterator<Item = (PathBuf, Use)> {
    needs.files().flat_map(|(file, usage)| {
        let granted_paths = match usage {
            _ if is_special(file) => file.canonicalize().into_iter().collect(),
            Use::Read => to_read(file),
            _ => links::folders(file),
        };
        granted_paths.into_iter().map(move |place| (place, usage))
    })
}

fn to_read(file: &Path) -> Vec<PathBuf> {
    [links::folders(file), links::version_folders(file)].concat()
}

/// Wherever the trusted certificates and their links lead.
fn certificate_folders() -> Vec<PathBuf> {
    let openssl_probe::ProbeResult { cert_file, cert_dir } = openssl_probe::probe();

    // The probe leaves out a file that is yet to be made, and a list of folders.
    let file = std::env::var_os("SSL_CERT_FILE").and_then(|file| std::path::absolute(file).ok());
    let named = std::env::var_os("SSL_CERT_DIR").unwrap_or_default();
    let mut found: Vec<_> = cert_file.iter().chain(&file).flat_map(|file| to_read(file)).collect();
    let folders = cert_dir.into_iter().chain(std::env::split_paths(&named));
    for folder in folders.filter_map(|folder| folder.canonicalize().ok()) {
        let entries = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        // A link whose target is gone grants nothing.
        let steps = entries.filter(|file| file.is_file()).flat_map(|file| links::chain(&file));
        // Hundreds of links lead to the same few folders, and resolving each would delay the start.
        let places = ordered::distinct(steps.filter_map(|step| Some(step.parent()?.to_owned())));
        found.extend(places.iter().filter_map(|place| place.canonicalize().ok()));
        found.push(folder);
    }
    found
}

fn rights(usage: Use) -> BitFlags<AccessFs> {
    match usage {
        Use::Read => make_bitflags!(AccessFs::{ReadFile | ReadDir}),
        Use::Replace | Use::Cache | Use::Append => make_bitflags!(AccessFs::{
            ReadFile | ReadDir | WriteFile | Truncate | MakeReg | MakeDir | RemoveFile
        }),
        Use::Socket => make_bitflags!(AccessFs::{MakeSock | RemoveFile}),
    }
}

impl Granted {
    pub(super) fn check(&self, needs: &Needs) -> Result<()> {
        let is_granted = |(place, usage): &(PathBuf, Use)| {
            let mut above =
                self.granted_paths.iter().filter(|(granted, _)| place.starts_with(granted));
            above.any(|(_, granted)| rights(*granted).contains(rights(*usage)))
        };
        let mut needed = granted_paths(needs).filter(|(_, usage)| *usage != Use::Socket);
        match needed.find(|need| !is_granted(need)) {
            Some((place, _)) => bail!(
                "{} is outside the folders that the daemon confined itself to at its start; restart it",
                place.display()
            ),
            None => Ok(()),
        }
    }
}
