//! The operator's own file of subscribers, which has their names and is never published.

use std::collections::HashMap;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, bail};
use hip_wire::Hit;
use toml_edit::{Array, Table, Value};

use super::read_text;
use super::section::{ConfigError, Section, Source, parsed, string};
use super::table_file::{TableFile, set};
use super::values::{Parsed, parse_duration, parse_hit};
use crate::policy::{MAX_DESTINATIONS, Subscription, format_date};

const KIND: &str = "policy file";
const KEYS: &[&str] = &["name", "hit", "expires", "destinations"];
const SECONDS_PER_DAY: u64 = 86_400;

#[derive(Clone, Debug, PartialEq)]
pub struct Subscriber {
    pub name: String,
    pub hit: Hit,
    pub subscription: Subscription,
}

#[derive(Debug)]
pub struct SubscriberFile(pub Vec<Subscriber>);

impl SubscriberFile {
    pub fn load(path: &Path) -> Result<Self> {
        let text = read_text(path)
            .with_context(|| format!("cannot read the {KIND} {}", path.display()))?;
        Ok(Self::parse(&text, path)?)
    }

    pub fn parse(text: &str, path: &Path) -> Result<Self, ConfigError> {
        let source = Source { text, path };
        let document = source.parse()?;
        let top = Section::new(source, "", document.as_table(), None, &["subscriber"])?;
        let sections = top.tables("subscriber", KEYS)?;
        let (mut names, mut hits, mut all) = (HashMap::new(), HashMap::new(), Vec::new());
        for section in &sections {
            let subscriber = Subscriber::parse(section)?;
            for (key, earlier) in [
                ("name", names.insert(subscriber.name.to_lowercase(), section)),
                ("hit", hits.insert(subscriber.hit, section)),
            ] {
                if let Some(line) = earlier.map(|earlier| earlier.line(key)) {
                    let message = format!("the subscriber on line {line} already has this {key}");
                    return Err(section.error(key, message));
                }
            }
            all.push(subscriber);
        }
        Ok(Self(all))
    }

    /// Updates the subscriber if it is there with the same name and HIT, and returns whether it was.
    pub fn add(path: &Path, new: &Subscriber) -> Result<bool> {
        let (mut file, subscribers) = Self::open(path)?;
        let same_name = subscribers.0.iter().position(|old| old.is_named(&new.name));
        let same_hit = subscribers.0.iter().position(|old| old.hit == new.hit);
        let text = match (same_name, same_hit) {
            (None, None) => file.with_added(|table| new.write_to(table))?,
            (Some(index), _) if same_name == same_hit => {
                file.with_changed(index, |table| new.write_to(table))?
            }
            (Some(_), _) => bail!("{} is subscribed with another HIT; remove that first", new.name),
            (None, Some(index)) => bail!("{} already has this HIT", subscribers.0[index].name),
        };
        Self::parse(&text, path).context("this change would make the policy file invalid")?;
        file.set_text(text);
        file.save(0o600).map(|()| same_hit.is_some())
    }

    pub fn remove(path: &Path, name_or_hit: &str) -> Result<Subscriber> {
        let (mut file, mut subscribers) = Self::open(path)?;
        let hit = parse_hit(name_or_hit).ok();
        let index =
            subscribers.0.iter().position(|old| Some(old.hit) == hit || old.is_named(name_or_hit));
        let index = index.with_context(|| {
            format!("there is no subscriber {name_or_hit:?} in {}", path.display())
        })?;
        file.set_text(file.without(index)?);
        file.save(0o600).map(|()| subscribers.0.swap_remove(index))
    }

    fn open(path: &Path) -> Result<(TableFile, Self)> {
        let file = TableFile::open(path, KIND, "subscriber")?;
        let subscribers =
            Self::parse(file.text(), path).context("the policy file needs mending first")?;
        Ok((file, subscribers))
    }
}

impl Subscriber {
    fn parse(section: &Section<'_>) -> Result<Self, ConfigError> {
        let name = section.require("name", parsed(parse_subscriber_name))?;
        let hit = section.require("hit", parsed(parse_hit))?;
        let expires = section.get("expires", |value| match value.as_datetime() {
            Some(date) => parse_date(&date.to_string()),
            None => parse_date(string(value)?),
        })?;
        // An empty list could be meant as "nowhere", which would then become "anywhere".
        let mut destinations = Vec::new();
        section.set_list("destinations", &mut destinations, 1..=MAX_DESTINATIONS, parse_hit)?;
        Ok(Self {
            name,
            hit,
            subscription: Subscription { expires, destinations: destinations.into() },
        })
    }

    fn is_named(&self, name: &str) -> bool {
        self.name.to_lowercase() == name.trim().to_lowercase()
    }

    fn write_to(&self, table: &mut Table) {
        let Subscription { expires, destinations } = &self.subscription;
        let destinations = Some(destinations.iter().map(Hit::to_string).collect::<Array>());
        set(table, "name", Some(Value::from(&self.name)));
        set(table, "hit", Some(self.hit.to_string().into()));
        set(table, "expires", expires.map(|at| format_date(at).into()));
        set(table, "destinations", destinations.filter(|all| !all.is_empty()).map(Value::from));
    }
}

pub fn parse_subscriber_name(text: &str) -> Parsed<String> {
    let name = text.trim();
    if !(1..=128).contains(&name.chars().count()) || name.contains(char::is_control) {
        return Err(format!("{text:?} is not a name of 1 to 128 printable characters"));
    }
    Ok(name.to_owned())
}

/// How long a signed list is valid, in seconds.
pub fn parse_lifetime(text: &str) -> Parsed<u64> {
    parse_duration(text).map(|lifetime| lifetime.as_secs())
}

/// In seconds since 1970. A day without a time lasts to its end.
pub fn parse_date(text: &str) -> Parsed<u64> {
    let time = text.trim().to_ascii_uppercase();
    let seconds = |time: &str| {
        let since =
            humantime::parse_rfc3339_weak(time).ok()?.duration_since(SystemTime::UNIX_EPOCH);
        Some(since.ok()?.as_secs())
    };
    seconds(time.strip_suffix("+00:00").unwrap_or(&time))
        .or_else(|| Some(seconds(&format!("{time}T00:00:00"))? + SECONDS_PER_DAY))
        .ok_or_else(|| {
            format!("{text:?} is not a date in UTC, such as 2030-01-31 or 2030-01-31T18:00:00Z")
        })
}
