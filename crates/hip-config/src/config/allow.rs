//! The entries of an `allow` list.

use std::str::FromStr;

use super::section::{ConfigError, Section};

const MAX_RULES: usize = 64;

/// `None` if the key is absent.
pub(super) fn rules<T: FromStr<Err = String> + PartialEq>(
    section: &Section<'_>,
) -> Result<Option<Vec<T>>, ConfigError> {
    let mut rules = section.get("allow", |_| Ok(Vec::new()))?;
    if let Some(rules) = &mut rules {
        section.set_list("allow", rules, 0..=MAX_RULES, str::parse)?;
    }
    Ok(rules)
}
