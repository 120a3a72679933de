//! The files that a daemon keeps, and whether their owners and modes let it.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use hip_config::{Feed, ListSource, Token};
use nix::fcntl::AtFlags;
use nix::unistd::fchownat;
use rustix::fs::{Access, CWD, accessat};
use rustix::io::Errno;

use super::account::STATE_FOLDER;
use super::{Account, links};

/// Nobody else uses these, so they are handed to the daemon's user even if they exist already.
const OWN_FOLDERS: [&str; 2] = ["/run/hipd", STATE_FOLDER];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Use {
    Read,
    Replace,
    /// Like `Replace`, but an old file that we cannot read is no obstacle.
    Cache,
    Append,
    Socket,
}

/// Files are replaced by renaming, so each stands for its whole folder.
#[derive(Default)]
pub struct Needs {
    files: Vec<(PathBuf, Use)>,
    uses_tls: bool,
    pub(super) binds_low_ports: bool,
}

impl Needs {
    pub fn new(config: &Path, socket: &Path, feed: Option<&Feed>) -> Self {
        let mut needs = Self::default().with(config, Use::Read).with(socket, Use::Socket);
        let Some(feed) = feed else { return needs };
        for source in &feed.sources {
            match source {
                ListSource::File(path) => needs = needs.with(path, Use::Read),
                ListSource::Web(url) => needs.uses_tls |= url.starts_with("https"),
            }
        }
        if let Some(Token::InFile(path)) = &feed.token {
            needs = needs.with(path, Use::Read);
        }
        needs.writing(&feed.cache)
    }

    /// A file that is replaced as a whole.
    pub fn writing(self, file: &Path) -> Self {
        self.with(file, Use::Replace)
    }

    /// The same for one that the daemon can start without.
    pub fn caching(self, file: &Path) -> Self {
        self.with(file, Use::Cache)
    }

    pub fn binding_low_ports(self, binds_low_ports: bool) -> Self {
        Self { binds_low_ports, ..self }
    }

    /// A log, which may also be a device or a pipe.
    pub fn appending(self, file: &Path) -> Self {
        self.with(file, Use::Append)
    }

    fn with(mut self, file: &Path, usage: Use) -> Self {
        self.files.push((file.into(), usage));
        self
    }

    pub(super) fn files(&self) -> impl Iterator<Item = (&Path, Use)> {
        self.files.iter().map(|(file, usage)| (file.as_path(), *usage))
    }

    /// Errors are ignored here, and are reported when the folder is used.
    pub(super) fn make_folders(&self, account: Option<&Account>) {
        for (file, _) in self.files().filter(|&(_, usage)| usage != Use::Read) {
            let Some(folder) = file.parent() else { continue };
            let is_ours = !folder.exists() || OWN_FOLDERS.map(Path::new).contains(&folder);
            hip_config::create_parent(file).ok();
            let Some(account) = account else { continue };
            if is_ours {
                chown_folder(folder, account).ok();
            }
            chown_file(file, account).ok();
        }
    }

    /// The first denial that is a reason not to start. A log that exists can do without its folder.
    pub(super) fn first_fatal_denial(&self) -> Option<(PathBuf, &'static str)> {
        let files = self.files().map(|(file, usage)| (file.to_owned(), usage));
        let is_open_to_us = |(file, usage): &(PathBuf, Use)| {
            *usage == Use::Append && file.is_file() && !is_denied(file, Access::WRITE_OK)
        };
        let files = files.filter(|need| !is_open_to_us(need)).collect();
        Self { files, ..Self::default() }.denied().next()
    }

    /// The paths that file permissions keep from us.
    pub(super) fn denied(&self) -> impl Iterator<Item = (PathBuf, &'static str)> {
        let certificates = ["SSL_CERT_FILE", "SSL_CERT_DIR"].into_iter().filter(|_| self.uses_tls);
        let certificates = certificates.filter_map(std::env::var_os).flat_map(|paths| {
            std::env::split_paths(&paths).map(|path| (path, Access::READ_OK)).collect::<Vec<_>>()
        });
        let all = self.files().flat_map(|(file, usage)| accesses(file, usage)).chain(certificates);
        all.filter(|(path, access)| is_denied(path, *access)).map(|(path, access)| {
            (path, if access == Access::READ_OK { "read" } else { "write to" })
        })
    }
}

fn is_denied(path: &Path, access: Access) -> bool {
    accessat(CWD, path, access, rustix::fs::AtFlags::EACCESS) == Err(Errno::ACCESS)
}

fn accesses(file: &Path, usage: Use) -> Vec<(PathBuf, Access)> {
    // A folder that is missing has to be made in the nearest one above it.
    let folder_of = |file: &Path| {
        let nearest = file.ancestors().skip(1).find(|above| above.is_dir());
        (nearest.unwrap_or(file).into(), Access::WRITE_OK | Access::EXEC_OK)
    };
    let target = links::chain(file).last().unwrap_or_else(|| file.into());
    let (read, write) = ((file.into(), Access::READ_OK), (file.into(), Access::WRITE_OK));
    match usage {
        Use::Read => vec![read],
        Use::Append if is_special(file) => vec![write],
        Use::Append => vec![folder_of(&target), write],
        Use::Replace if is_mount(&target) => vec![read, write],
        Use::Replace => vec![folder_of(&target), read],
        Use::Cache | Use::Socket => vec![folder_of(file)],
    }
}

/// A bind mount is written in place.
fn is_mount(file: &Path) -> bool {
    use rustix::fs::{AtFlags, StatxAttributes, StatxFlags, statx};
    statx(CWD, file, AtFlags::empty(), StatxFlags::empty())
        .is_ok_and(|found| found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

/// A device or a pipe, as a key log may be.
pub(super) fn is_special(file: &Path) -> bool {
    let kind = file.metadata().map(|metadata| metadata.file_type());
    kind.is_ok_and(|kind| kind.is_char_device() || kind.is_fifo())
}

/// A folder of the service's own user is not taken from it, since the other daemon may run as that.
fn chown_folder(folder: &Path, account: &Account) -> io::Result<()> {
    let folder = File::open(folder)?;
    if account.is_named || folder.metadata()?.uid() == 0 {
        std::os::unix::fs::fchown(folder, Some(account.uid.as_raw()), Some(account.gid.as_raw()))?;
    }
    Ok(())
}

/// Gives away what an earlier run left as root or with a spare id. A link could lead to any file, and is
/// not followed.
fn chown_file(file: &Path, account: &Account) -> io::Result<()> {
    let file =
        File::options().read(true).custom_flags(libc::O_PATH | libc::O_NOFOLLOW).open(file)?;
    let found = file.metadata()?;
    let is_plain = (found.is_file() || found.file_type().is_socket()) && found.nlink() == 1;
    if is_plain && Account::is_former_owner(found.uid()) {
        fchownat(&file, "", Some(account.uid), Some(account.gid), AtFlags::AT_EMPTY_PATH)?;
    }
    Ok(())
}
