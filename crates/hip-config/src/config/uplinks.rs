//! Which interfaces' addresses to use and announce, and which to prefer.

/// Interface names, or beginnings followed by `*`, each with a preference or `None` for "never".
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Uplinks(pub(super) Vec<(String, Option<i16>)>);

impl Uplinks {
    /// An exact name counts before any pattern, and a longer pattern before a shorter.
    pub fn preference(&self, interface: &str) -> Option<i16> {
        let fit = |pattern: &str| match pattern.strip_suffix('*') {
            Some(start) => interface.starts_with(start).then_some(start.len()),
            None => (pattern == interface).then_some(usize::MAX),
        };
        let matching =
            self.0.iter().filter_map(|(pattern, preference)| Some((fit(pattern)?, *preference)));
        matching.max_by_key(|&(fit, _)| fit).map_or(Some(0), |(_, preference)| preference)
    }
}
