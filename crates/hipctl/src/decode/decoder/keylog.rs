//! The Diffie-Hellman secrets that hipd logs.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Result, anyhow, bail};
use hip_wire::{Hit, Secret};
use serde::Deserialize;
use zeroize::Zeroizing;

/// A Diffie-Hellman secret. It is set once a MAC or an ICV has shown which logged secret it is.
pub(super) type Kij = Rc<OnceCell<Secret>>;

#[derive(Default)]
pub struct KeyLog {
    /// By pair of hosts, whatever their roles. Logs get merged, so only a MAC shows which secret is used.
    secrets: HashMap<[Hit; 2], Vec<Secret>>,
    cut_line: Option<usize>,
}

#[derive(Deserialize)]
struct Entry<'a> {
    initiator: &'a str,
    responder: &'a str,
    kij: &'a str,
}

impl KeyLog {
    /// No error quotes the text, which holds secrets. serde's errors do, so they are left out.
    pub fn parse(text: &str) -> Result<Self> {
        let bytes = text.as_bytes().trim_ascii_end();
        let line_at = |offset: usize| bytes[..offset].split(|&byte| byte == b'\n').count();
        let mut log = Self::default();
        let mut entries = serde_json::Deserializer::from_slice(bytes).into_iter::<Entry<'_>>();
        loop {
            let start = bytes.len() - bytes[entries.byte_offset()..].trim_ascii_start().len();
            match entries.next() {
                None => return Ok(log),
                Some(Ok(entry)) => {
                    log.add(&entry).map_err(|cause| anyhow!("line {}: {cause}", line_at(start)))?;
                }
                Some(Err(error)) if error.is_eof() && bytes.get(start) == Some(&b'{') => {
                    return Ok(Self { cut_line: Some(line_at(start)), ..log });
                }
                Some(Err(_)) => bail!(
                    r#"line {} is not of the form {{"initiator": HIT, "responder": HIT, "kij": HEX}}"#,
                    line_at(start)
                ),
            }
        }
    }

    fn add(&mut self, entry: &Entry<'_>) -> Result<(), &'static str> {
        let initiator = entry.initiator.parse().map_err(|_| "`initiator` is not a HIT")?;
        let responder = entry.responder.parse().map_err(|_| "`responder` is not a HIT")?;
        let mut kij = Zeroizing::new(vec![0; entry.kij.len() / 2]);
        if kij.is_empty() || hex::decode_to_slice(entry.kij, &mut kij).is_err() {
            return Err("`kij` is not pairs of hexadecimal digits");
        }
        self.secrets.entry(pair(initiator, responder)).or_default().push(Secret::new(&kij));
        Ok(())
    }

    pub(super) fn warning(&self) -> Option<String> {
        match self.cut_line {
            Some(line) => Some(format!("line {line} of the key log is cut off, and was left out")),
            None => self.secrets.is_empty().then(|| "the key log is empty".into()),
        }
    }
}

/// The same for both directions.
pub(super) fn pair(a: Hit, b: Hit) -> [Hit; 2] {
    [a.min(b), a.max(b)]
}

/// The secrets that two hosts may be using, or why there are none.
pub(super) fn candidates(log: Option<&KeyLog>, a: Hit, b: Hit) -> Result<&[Secret], &'static str> {
    let secrets = log.ok_or("no key log was given")?.secrets.get(&pair(a, b));
    secrets.map(Vec::as_slice).ok_or("the key log has no secret for these two hosts")
}
