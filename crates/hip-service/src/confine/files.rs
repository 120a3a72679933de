//! The files that a daemon keeps, and Landlock to keep it from all others.

use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use hip_control::config::{Feed, ListSource, Token};
use landlock::{
    ABI, Access, AccessFs, BitFlags, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetStatus, Scope, make_bitflags,
};
use nix::unistd::User;
use rustix::fs::{Access as Mode, AtFlags, CWD, accessat};
use rustix::io::Errno;

/// For the C library's name services, and TLS's certificates.
const SYSTEM: [&str; 9] = [
    "/etc",
    "/usr",
    "/lib",
    "/lib64",
    "/nix/store",
    "/gnu/store",
    "/proc",
    "/dev/urandom",
    "/run/systemd/resolve",
];
const SYSCTLS: &str = "/proc/sys/net";
/// Nobody else uses these, so they are handed to `user` even if they exist already.
const OWN_FOLDERS: [&str; 2] = ["/run/hipd", "/var/lib/hipd"];

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Read,
    Write,
    Socket,
}

/// Files are replaced by renaming, so each stands for its whole folder.
#[derive(Default)]
pub struct Needs(Vec<(PathBuf, Use)>);

pub(super) struct Granted {
    places: Vec<(PathBuf, Use)>,
    /// procfs makes new inodes for what is not held open, and a rule knows only the old one.
    _sysctls: Option<PathFd>,
}

impl Needs {
    pub fn new(config: &Path, socket: &Path, feed: Option<&Feed>) -> Self {
        let mut needs = Self(vec![(config.into(), Use::Read), (socket.into(), Use::Socket)]);
        let Some(feed) = feed else { return needs };
        for source in &feed.sources {
            if let ListSource::File(path) = source {
                needs.0.push((path.clone(), Use::Read));
            }
        }
        if let Some(Token::InFile(path)) = &feed.token {
            needs.0.push((path.clone(), Use::Read));
        }
        needs.writing(&feed.cache)
    }

    pub fn writing(mut self, file: &Path) -> Self {
        self.0.push((file.into(), Use::Write));
        self
    }

    /// A folder that cannot be made or given away shows when it is used.
    pub(super) fn make_folders(&self, user: Option<&User>) {
        for (file, _) in self.0.iter().filter(|(_, usage)| *usage != Use::Read) {
            let Some(folder) = file.parent() else { continue };
            let is_ours = !folder.exists() || OWN_FOLDERS.map(Path::new).contains(&folder);
            hip_control::create_parent(file).ok();
            if let Some(user) = user.filter(|_| is_ours) {
                chown(folder, Some(user.uid.as_raw()), Some(user.gid.as_raw())).ok();
            }
        }
    }

    /// The paths that file permissions keep from us.
    pub(super) fn denied(&self) -> impl Iterator<Item = (&Path, &'static str)> {
        self.0.iter().filter_map(|(file, usage)| {
            let (path, mode, verb) = match usage {
                Use::Read => (file.as_path(), Mode::READ_OK, "read"),
                Use::Write if is_special(file) => (file.as_path(), Mode::WRITE_OK, "write to"),
                _ => (file.parent()?, Mode::WRITE_OK | Mode::EXEC_OK, "write to"),
            };
            (accessat(CWD, path, mode, AtFlags::EACCESS) == Err(Errno::ACCESS))
                .then_some((path, verb))
        })
    }

    pub(super) fn check_access(&self) -> Result<()> {
        match self.denied().next() {
            Some((path, verb)) => {
                bail!("cannot {verb} {}; change its owner or mode", path.display())
            }
            None => Ok(()),
        }
    }

    fn places(&self) -> impl Iterator<Item = (PathBuf, Use)> {
        self.0.iter().flat_map(|(file, usage)| places_of(file).map(|place| (place, *usage)))
    }
}

/// A device or a pipe, as a key log may be.
fn is_special(file: &Path) -> bool {
    use std::os::unix::fs::FileTypeExt;
    let kind = file.metadata().map(|metadata| metadata.file_type());
    kind.is_ok_and(|kind| kind.is_char_device() || kind.is_fifo())
}

/// The folder of a file, and that of its target if it is a link. For one that is yet to be made, the
/// nearest above it.
fn places_of(file: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let folder =
        |file: &Path| file.ancestors().skip(1).find(|above| above.is_dir())?.canonicalize().ok();
    let dangling = || Some(file.parent()?.join(file.read_link().ok()?));
    let target = file.canonicalize().ok().or_else(dangling);
    let places = match target {
        target if is_special(file) => [target, None],
        target => [folder(file), target.as_deref().and_then(folder)],
    };
    places.into_iter().flatten()
}

/// `None` if the kernel has no Landlock.
pub(super) fn restrict(needs: &Needs, sets_sysctls: bool) -> Result<Option<Granted>> {
    let certificates = std::env::var_os("SSL_CERT_DIR").unwrap_or_default();
    let linked = ["/etc/resolv.conf", "/etc/hosts"].map(PathBuf::from).into_iter();
    let linked = linked.chain(std::env::var_os("SSL_CERT_FILE").map(PathBuf::from));
    let system = SYSTEM.map(PathBuf::from).into_iter().chain(std::env::split_paths(&certificates));
    let system = system.filter_map(|path| path.canonicalize().ok());
    let system = system.chain(linked.flat_map(|file| places_of(&file)));
    let places: Vec<_> = system.map(|path| (path, Use::Read)).chain(needs.places()).collect();

    let mut ruleset = Ruleset::default()
        .handle_access(AccessFs::from_all(ABI::V5))?
        .scope(Scope::Signal)?
        .create()?;
    for (place, usage) in &places {
        if let Ok(opened) = PathFd::new(place) {
            ruleset = ruleset.add_rule(PathBeneath::new(opened, usage.rights()))?;
        }
    }
    let sysctls = PathFd::new(SYSCTLS).ok().filter(|_| sets_sysctls);
    if let Some(opened) = &sysctls {
        let rights = make_bitflags!(AccessFs::{WriteFile | Truncate});
        ruleset = ruleset.add_rule(PathBeneath::new(opened, rights))?;
    }
    let is_enforced = ruleset.restrict_self()?.ruleset != RulesetStatus::NotEnforced;
    Ok(is_enforced.then_some(Granted { places, _sysctls: sysctls }))
}

impl Use {
    fn rights(self) -> BitFlags<AccessFs> {
        match self {
            Self::Read => make_bitflags!(AccessFs::{ReadFile | ReadDir}),
            Self::Write => make_bitflags!(AccessFs::{
                ReadFile | ReadDir | WriteFile | Truncate | MakeReg | MakeDir | RemoveFile
            }),
            Self::Socket => make_bitflags!(AccessFs::{MakeSock | RemoveFile}),
        }
    }
}

impl Granted {
    pub(super) fn check(&self, needs: &Needs) -> Result<()> {
        let is_granted = |(place, usage): &(PathBuf, Use)| {
            let mut above = self.places.iter().filter(|(granted, _)| place.starts_with(granted));
            above.any(|(_, granted)| granted.rights().contains(usage.rights()))
        };
        let mut needed = needs.places().filter(|(_, usage)| *usage != Use::Socket);
        match needed.find(|need| !is_granted(need)) {
            Some((place, _)) => bail!(
                "{} is outside the folders that the daemon confined itself to at its start; restart it",
                place.display()
            ),
            None => Ok(()),
        }
    }
}
