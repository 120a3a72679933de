//! Which entries become peers, and under what names.

use std::collections::{HashMap, HashSet};

use hip_wire::Hit;

use super::entry::{Entry, Unusable};

const MAX_LABEL_LEN: usize = 63;

#[derive(Default)]
pub(super) struct Plan {
    /// Each name is a DNS label that no other peer has.
    pub(super) new: Vec<Entry>,
    /// With the name that the config file has for it.
    pub(super) present: Vec<Entry>,
    pub(super) skipped: Vec<Unusable>,
}

impl Plan {
    pub(super) fn new(
        entries: Vec<Result<Entry, Unusable>>,
        configured: &[(&str, Option<Hit>)],
        own: &[Hit],
    ) -> Self {
        let mut names: HashSet<String> = configured.iter().map(|&(name, _)| name.into()).collect();
        let known: HashMap<Hit, &str> =
            configured.iter().filter_map(|&(name, hit)| Some((hit?, name))).collect();
        let (mut plan, mut lines) = (Self::default(), HashMap::new());
        for entry in entries {
            let entry = entry.and_then(|entry| {
                let reason = match lines.get(&entry.hit) {
                    _ if own.contains(&entry.hit) => "this is this host's own HIT".into(),
                    Some(earlier) => format!("line {earlier} already has this HIT"),
                    None => return Ok(entry),
                };
                Err(Unusable { line: entry.line, reason })
            });
            match entry {
                Err(unusable) => plan.skipped.push(unusable),
                Ok(entry) => {
                    lines.insert(entry.hit, entry.line);
                    if let Some(&name) = known.get(&entry.hit) {
                        plan.present.push(Entry { name: name.into(), ..entry });
                    } else {
                        plan.new
                            .push(Entry { name: unique_name(&label(&entry), &mut names), ..entry });
                    }
                }
            }
        }
        plan
    }
}

/// The first label of its name, or else one made from the end of its HIT.
fn label(entry: &Entry) -> String {
    let first = entry.name.split('.').next().unwrap_or_default().to_ascii_lowercase();
    let words = first.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let label = words.collect::<Vec<_>>().join("-");
    if label.is_empty() {
        format!("peer-{}", hex::encode(&entry.hit.octets()[14..]))
    } else {
        label
    }
}

fn unique_name(label: &str, taken: &mut HashSet<String>) -> String {
    let mut number = 1;
    loop {
        let suffix = if number == 1 { String::new() } else { format!("-{number}") };
        let start = &label[..label.len().min(MAX_LABEL_LEN - suffix.len())];
        let name = start.trim_end_matches('-').to_owned() + &suffix;
        if taken.insert(name.clone()) {
            return name;
        }
        number += 1;
    }
}

#[cfg(test)]
mod tests {
    use hip_config::parse_name;

    use super::*;

    fn hit(last: u16) -> Hit {
        format!("2001:21::{last:x}").parse().unwrap()
    }

    fn entries(all: &[(u16, &str)]) -> Vec<Result<Entry, Unusable>> {
        let entry = |(line, &(last, name)): (usize, &(u16, &str))| {
            let (hit, name) = (hit(last), name.into());
            Ok(Entry { line, hit, name, addresses: Vec::new(), has_rendezvous: false })
        };
        (1..).zip(all).map(entry).collect()
    }

    #[test]
    fn names_become_unique_labels() {
        let long = "a".repeat(60) + "_bb_c";
        let all =
            [(1, "GW.a"), (2, "gw.b"), (3, "_Zoë's  pc_"), (0xab, "東京"), (5, &long), (6, &long)];
        let plan = Plan::new(entries(&all), &[("gw", None)], &[]);
        let names: Vec<_> = plan.new.iter().map(|entry| entry.name.clone()).collect();
        let (first, second) = ("a".repeat(60) + "-bb", "a".repeat(60) + "-2");
        assert_eq!(names, ["gw-2", "gw-3", "zo-s-pc", "peer-00ab", &first, &second]);
        assert!(names.iter().all(|name| parse_name(name).as_ref() == Ok(name)));
    }

    #[test]
    fn each_hit_is_taken_once_and_never_our_own() {
        let all = [(1, "a"), (2, "b"), (2, "c"), (3, "d")];
        let plan = Plan::new(entries(&all), &[("old", Some(hit(1)))], &[hit(3)]);
        let names = |all: &[Entry]| all.iter().map(|entry| entry.name.clone()).collect::<Vec<_>>();
        assert_eq!(
            (names(&plan.present), names(&plan.new)),
            (vec!["old".into()], vec!["b".into()])
        );
        let skipped: Vec<_> = plan.skipped.iter().map(|one| (one.line, &*one.reason)).collect();
        assert_eq!(
            skipped,
            [(3, "line 2 already has this HIT"), (4, "this is this host's own HIT")]
        );
    }
}
