//! Where the subscriber list comes from: the keys that hipfw and hipd's `[policy]` share.

use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use hip_wire::Hit;
use zeroize::Zeroizing;

use super::section::{ConfigError, Section, file_path, parsed, string};
use super::values::{Parsed, parse_duration, parse_hit};
use crate::files;

pub(super) const KEYS: [&str; 6] = ["signer", "sources", "cache", "refresh", "token", "token_file"];
const MAX_SOURCES: usize = 8;
const MAX_TOKEN_LEN: u64 = 8192;

#[derive(Clone, Debug, PartialEq)]
pub struct Feed {
    pub signer: Hit,
    pub sources: Vec<ListSource>,
    pub cache: PathBuf,
    pub refresh: Duration,
    pub token: Option<Token>,
}

#[derive(Clone, PartialEq)]
pub enum ListSource {
    File(PathBuf),
    Web(String),
}

#[derive(Clone, PartialEq)]
pub enum Token {
    Given(Zeroizing<String>),
    InFile(PathBuf),
}

impl Feed {
    pub(super) fn parse(section: &Section<'_>, path: &Path) -> Result<Self, ConfigError> {
        let mut feed = Self {
            signer: section.require("signer", parsed(parse_hit))?,
            sources: Vec::new(),
            cache: "/var/lib/hipd/policy.signed".into(),
            refresh: Duration::from_secs(60),
            token: section.get("token", |value| token(string(value)?).map(Token::Given))?,
        };
        section.require("sources", |_| Ok(()))?;
        section
            .set_list("sources", &mut feed.sources, 1..=MAX_SOURCES, |text| source(text, path))?;
        section.set("cache", &mut feed.cache, |value| file_path(value, path))?;
        section.set("refresh", &mut feed.refresh, parsed(parse_duration))?;
        if let Some(file) = section.get("token_file", |value| file_path(value, path))?
            && feed.token.replace(Token::InFile(file)).is_some()
        {
            return Err(section.error("token_file", "give either this key or token".into()));
        }
        // An older list put there would be taken at the next start.
        if feed.sources.contains(&ListSource::File(feed.cache.clone())) {
            let message = format!("{} is also a source; name another file", feed.cache.display());
            return Err(section.error("cache", message));
        }
        Ok(feed)
    }
}

fn source(text: &str, config_path: &Path) -> Parsed<ListSource> {
    let Some((scheme, rest)) = text.trim().split_once("://") else {
        return file_path(&text.into(), config_path).map(ListSource::File);
    };
    let is_plain = !rest.starts_with('/') && rest.bytes().all(|byte| byte.is_ascii_graphic());
    match scheme.to_ascii_lowercase().as_str() {
        "file" => file_path(&rest.into(), config_path).map(ListSource::File),
        scheme @ ("http" | "https") if is_plain && !rest.is_empty() => {
            Ok(ListSource::Web(format!("{scheme}://{rest}")))
        }
        _ => Err("expected a path, or an http or https address with a host and no spaces".into()),
    }
}

fn token(text: &str) -> Parsed<Zeroizing<String>> {
    let token = text.trim();
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err("expected one word of printable ASCII".into());
    }
    Ok(token.to_owned().into())
}

impl Token {
    pub fn read(&self) -> anyhow::Result<Zeroizing<String>> {
        let path = match self {
            Self::Given(token) => return Ok(token.clone()),
            Self::InFile(path) => path,
        };
        let read = || -> anyhow::Result<_> {
            token(&files::read_text(File::open(path)?, MAX_TOKEN_LEN)?).map_err(anyhow::Error::msg)
        };
        read().with_context(|| format!("cannot use the token in {}", path.display()))
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token")
    }
}

/// Without the password and the query, which may be secret.
impl fmt::Display for ListSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let url = match self {
            Self::File(path) => return path.display().fmt(f),
            Self::Web(url) => url,
        };
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        // An `@` in the query or a `?` in the password leaves nothing that is surely no secret.
        let public = rest.split(['?', '#']).next().unwrap_or_default();
        let is_clear = !rest[public.len()..].contains('@');
        write!(f, "{scheme}://{}", public.rsplit('@').next().filter(|_| is_clear).unwrap_or("..."))
    }
}

impl fmt::Debug for ListSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
