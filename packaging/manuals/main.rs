//! Writes the man pages and shell completions, from the programs' own definitions of their arguments.

#![forbid(unsafe_code)]

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Command, CommandFactory, Parser};
use clap_complete::Shell;
use clap_mangen::Man;

const FOOTER: &str = r".SH FILES
.TP
.I /etc/hipd/hipd.toml, /etc/hipd/hipfw.toml
The config files.
.TP
.I /var/lib/hipd/identity.pem
The private key, from which the HIT follows.
.TP
.I /run/hipd/hipd.sock, /run/hipd/hipfw.sock
The control sockets.
.SH SEE ALSO
.BR hipd (8),
.BR hipfw (8),
.BR hipctl (1)
";

/// Writes the man pages and the completions for bash, zsh and fish.
#[derive(Parser)]
struct Arguments {
    /// The folder to write them under, such as /usr/local/share
    share: PathBuf,
}

fn main() -> Result<()> {
    let Arguments { share } = Arguments::parse();
    for (name, section, command) in [
        ("hipd", "8", hipd::arguments::Arguments::command()),
        ("hipfw", "8", hipfw::arguments::Arguments::command()),
        ("hipctl", "1", hipctl::arguments::Arguments::command()),
    ] {
        let mut command = command.name(name).disable_help_subcommand(true);
        write_completions(&share, name, &command)?;
        command.build();
        write_pages(&share, section, &command)?;
    }
    Ok(())
}

/// One for the command, and one for each verb under it.
fn write_pages(share: &Path, section: &str, command: &Command) -> Result<()> {
    let source = concat!("hipd ", env!("CARGO_PKG_VERSION"));
    let (page, mut text) = (Man::new(command.clone()).section(section).source(source), Vec::new());
    page.render(&mut text)?;
    text.extend(FOOTER.as_bytes());
    write(&share.join(format!("man/man{section}/{}", page.get_filename())), &text)?;
    command.get_subcommands().try_for_each(|verb| write_pages(share, section, verb))
}

fn write_completions(share: &Path, name: &str, command: &Command) -> Result<()> {
    for (shell, file) in [
        (Shell::Bash, format!("bash-completion/completions/{name}")),
        (Shell::Zsh, format!("zsh/site-functions/_{name}")),
        (Shell::Fish, format!("fish/vendor_completions.d/{name}.fish")),
    ] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command.clone(), name, &mut script);
        write(&share.join(file), &script)?;
    }
    Ok(())
}

fn write(path: &Path, contents: &[u8]) -> Result<()> {
    hip_config::create_parent(path)
        .and_then(|()| fs::write(path, contents))
        .with_context(|| format!("cannot write {}", path.display()))
}
