//! `import`: the peers or the identity of another HIP stack.

mod entry;
mod hosts;
mod identity;
mod openhip;
mod peers;
mod plan;
mod text;

use anyhow::{Context as _, Result, ensure};

use self::entry::Contents;
use crate::arguments::Import;
use crate::context::Context;

pub(crate) fn run(context: &Context, arguments: &Import) -> Result<()> {
    let file = arguments.file.display();
    let contents = text::read(&arguments.file).and_then(|text| {
        if text.trim_start().starts_with('<') { openhip::parse(&text) } else { hosts::parse(&text) }
    });
    match contents.with_context(|| format!("cannot import {file}"))? {
        Contents::Peers(format, entries) => {
            ensure!(
                arguments.out.is_none() && arguments.select.is_none(),
                "{file} lists peers, and --out and --select are for an identity"
            );
            peers::import(context, format, entries, arguments)
        }
        Contents::Identities(stored) => identity::import(context, stored, arguments),
    }
}
