//! `import`: the peers or the identity of another HIP stack.

pub mod entry;
pub mod hosts;
pub mod openhip;

mod identity;
mod peers;
mod plan;
mod text;

use anyhow::{Context as _, Result, ensure};
use hip_crypto::v1::Identity;

use self::entry::Contents;
use crate::arguments::Import;
use crate::context::Context;

pub(crate) fn run(context: &Context, arguments: &Import) -> Result<()> {
    let file = arguments.file.display();
    let failed = || format!("cannot import {file}");
    let text = text::read(&arguments.file).with_context(failed)?;
    let is_xml = text.trim_start().starts_with('<');
    if !is_xml && text.lines().any(|line| line.trim_start().starts_with("-----BEGIN ")) {
        ensure!(arguments.select.is_none(), "{file} is a single key, which needs no --select");
        let key = Identity::from_pem(&text).with_context(failed)?;
        return identity::import(context, &key, arguments);
    }
    let contents = if is_xml { openhip::parse(&text) } else { hosts::parse(&text) };
    match contents.with_context(failed)? {
        Contents::Peers(format, entries) => {
            ensure!(
                arguments.out.is_none() && arguments.select.is_none(),
                "{file} lists peers, and --out and --select are for an identity"
            );
            peers::import(context, format, entries, arguments)
        }
        Contents::Identities(stored) => {
            let key = identity::select(stored, arguments.select.as_deref()).with_context(failed)?;
            identity::import(context, &key, arguments)
        }
    }
}
