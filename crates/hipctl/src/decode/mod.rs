//! `hipctl decode`: the files and the exit status. [`decoder`] does the work.

pub mod decoder;

mod wireshark;

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::Path;

use anyhow::{Context as _, Result, anyhow, bail, ensure};

use self::decoder::{Decoder, KeyLog, Output};
use self::wireshark::SaTable;
use crate::arguments::Decode;
use crate::context::{Context, ReaderGone, Reported};

const MAX_KEY_LOG_LEN: u64 = 64 << 20;

pub(crate) fn run(
    context: &Context,
    Decode { capture, keylog, esp_sa, port, compat }: Decode,
) -> Result<()> {
    let is_stdin = capture == Path::new("-");
    let name = if is_stdin { "standard input".into() } else { capture.display().to_string() };
    let input: Box<dyn Read> = if is_stdin {
        ensure!(!io::stdin().is_terminal(), "standard input is a terminal; pipe a capture into it");
        Box::new(io::stdin().lock())
    } else {
        Box::new(File::open(&capture).with_context(|| format!("cannot open {name}"))?)
    };
    let keys = keylog.as_deref().map(read_key_log).transpose()?;
    let mut table = esp_sa.as_deref().map(SaTable::create).transpose()?;

    let mut failed = 0;
    let decoded = Decoder::new(keys, port, compat.flatten()).run(input, |output| match output {
        Output::Record(record) => {
            failed += u64::from(record.has_failed());
            match context.report(record, ToString::to_string) {
                // The table is still wanted whole.
                Err(error) if error.is::<ReaderGone>() && table.is_some() => Ok(()),
                reported => reported,
            }
        }
        Output::Sa(sa) => table.as_mut().map_or(Ok(()), |table| table.add(sa)),
    });
    let reported = decoded.and_then(|mut summary| {
        summary.warnings.extend(table.and_then(|table| table.warning()));
        context.report(&summary, ToString::to_string)?;
        summary.damage.map_or(Ok(()), |damage| Err(anyhow!(Reported(format!("{name}: {damage}")))))
    });
    match reported {
        Err(error) if error.is::<decoder::NoCapture>() => bail!("cannot decode {name}: {error}"),
        Err(error) if failed == 0 || !error.is::<ReaderGone>() => Err(error),
        _ if failed == 0 => Ok(()),
        _ => bail!(Reported(format!("{} failed to verify", decoder::count(failed, "packet")))),
    }
}

fn read_key_log(path: &Path) -> Result<KeyLog> {
    let read = || match hip_config::read_text_lossy(File::open(path)?, MAX_KEY_LOG_LEN) {
        Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
            bail!("it is larger than 64 MiB; keep only the lines with the HITs that you need")
        }
        text => KeyLog::parse(&text?),
    };
    read().with_context(|| format!("cannot read the key log {}", path.display()))
}
