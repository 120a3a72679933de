//! The builds of hipd that are measured, and the other tunnels' programs.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use hip_testkit::lab::{self, Host};

pub(crate) const PORTABLE: &str = "portable";
pub(crate) const AWS_LC: &str = "aws-lc";

pub(crate) const HIPD: &str = "hipd";
pub(crate) const BASELINE: &str = "baseline";

/// The programs of this source, or those in another folder.
#[derive(Clone)]
pub(crate) struct Build {
    pub(crate) name: &'static str,
    pub(crate) folder: Option<PathBuf>,
}

impl Build {
    pub(crate) const OURS: Self = Self { name: HIPD, folder: None };

    pub(crate) fn in_folder(name: &'static str, folder: &Path) -> Result<Self> {
        ensure!(folder.join("hipd").is_file(), "there is no hipd in {}", folder.display());
        Ok(Self { name, folder: Some(folder.canonicalize()?) })
    }

    pub(crate) fn install<'a>(&self, hosts: impl IntoIterator<Item = &'a mut Host>) {
        hosts.into_iter().for_each(|host| host.programs.clone_from(&self.folder));
    }
}

/// Under `cargo run`, makes sure that what is measured is the source at hand.
pub(crate) fn build(with_variants: bool) -> Result<()> {
    let Some(cargo) = std::env::var_os("CARGO") else { return Ok(()) };
    let build = |flags: &[&str]| {
        let profile = if cfg!(debug_assertions) { "dev" } else { "release" };
        Command::new(&cargo).args(["build", "--locked", "--profile", profile]).args(flags).status()
    };
    let variants = [
        (PORTABLE, &["--no-default-features", "--features=algorithms,fast"][..]),
        (AWS_LC, &["--features=aws-lc"]),
    ];
    for (name, flags) in variants.into_iter().filter(|_| with_variants) {
        // The report says which are missing.
        std::fs::remove_file(variant_path(name)?).ok();
        if build(&[&["-p", "hipd"], flags].concat())?.success() {
            std::fs::copy(lab::program("hipd"), variant_path(name)?)?;
        }
    }
    ensure!(build(&["-p", "hipd", "-p", "hipctl"])?.success(), "cannot build hipd");
    // Alone, as a router's is: together it would get the features of hipd's dependencies.
    ensure!(build(&["-p", "hipfw"])?.success(), "cannot build hipfw");
    let example = ["-p", "hip-examples", "--example", "echo_server"];
    ensure!(build(&example)?.success(), "cannot build echo_server");
    Ok(())
}

fn variant_path(name: &str) -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name(format!("hipd-{name}")))
}

pub(crate) fn variant(name: &str) -> Result<PathBuf> {
    Some(variant_path(name)?)
        .filter(|path| path.exists())
        .with_context(|| format!("the {name} build of hipd is missing"))
}

pub(crate) fn launch(host: &mut Host, program: &Path) {
    host.launch(&format!("exec '{}' --config hipd.toml", program.display()));
}

/// The given program, or else the one of this name on the path.
pub(crate) fn find(given: Option<PathBuf>, name: &str) -> Result<Option<PathBuf>> {
    let Some(path) = given else {
        let folders = std::env::var_os("PATH").unwrap_or_default();
        return Ok(std::env::split_paths(&folders)
            .map(|folder| folder.join(name))
            .find(|path| path.is_file()));
    };
    path.canonicalize().map(Some).with_context(|| format!("cannot find {}", path.display()))
}
