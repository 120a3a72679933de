//! What the daemons give up once they have started.

use super::section::{ConfigError, Section, boolean, string};

pub(super) const KEYS: [&str; 2] = ["user", "landlock"];

#[derive(Clone, Debug, PartialEq)]
pub struct Confine {
    /// A name or a number.
    pub user: Option<String>,
    pub landlock: bool,
}

impl Default for Confine {
    fn default() -> Self {
        Self { user: None, landlock: true }
    }
}

impl Confine {
    pub(super) fn parse(top: &Section<'_>) -> Result<Self, ConfigError> {
        let user = top.get("user", |value| {
            let name = string(value)?.trim();
            let is_name = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_graphic());
            is_name.then(|| name.to_owned()).ok_or_else(|| "expected the name of a user".into())
        })?;
        Ok(Self { user, landlock: top.get("landlock", boolean)?.unwrap_or(true) })
    }

    /// The keys whose values differ.
    pub fn changes(&self, new: &Self) -> impl Iterator<Item = String> + use<> {
        let differ = [self.user != new.user, self.landlock != new.landlock];
        KEYS.into_iter().zip(differ).filter(|&(_, differs)| differs).map(|(key, _)| key.into())
    }
}
