//! The example configs: they are valid, they leave no key out, and their defaults are the real ones.

use std::fmt::Debug;
use std::path::Path;

use hip_config::{Config, ConfigError, FirewallConfig};

const HIPD: &str = include_str!("../config/hipd.toml");
const HIPFW: &str = include_str!("../config/hipfw.toml");

type Parser<T> = fn(&str, &Path) -> Result<T, ConfigError>;

/// Removes the # from the keys and tables of the paragraphs that are `wanted`.
fn switched_on(example: &str, wanted: impl Fn(&str) -> bool) -> String {
    let paragraphs = example.split("\n\n").map(|paragraph| (paragraph, wanted(paragraph)));
    let lines = paragraphs.flat_map(|(paragraph, is_wanted)| {
        paragraph.lines().map(move |line| {
            line.strip_prefix('#')
                .filter(|rest| is_wanted && !rest.starts_with(' '))
                .unwrap_or(line)
        })
    });
    lines.collect::<Vec<_>>().join("\n")
}

fn check<T: Debug + PartialEq>(example: &str, parse: Parser<T>) -> T {
    let parse = |text: &str| parse(text, Path::new("example.toml"));
    let shipped = parse(example).unwrap();
    let defaults = switched_on(example, |paragraph| !paragraph.contains("# An example"));
    assert_eq!(parse(&defaults).unwrap(), shipped);
    let everything = switched_on(example, |_| true);
    assert_ne!(parse(&everything).unwrap(), shipped);

    // The error for an unknown key lists the known ones. `token` and `token_file` exclude each other.
    let tables = everything.lines().filter(|line| line.starts_with('[') && *line != "[uplinks]");
    for table in tables.chain([""]) {
        let line = format!("\n{table}\n");
        let error = parse(&everything.replacen(&line, &format!("{line}unknown = 1\n"), 1));
        let message = error.unwrap_err().message;
        for key in message.split_once(" are ").unwrap().1.split(", ").filter(|&key| key != "token")
        {
            let is_shown =
                |line: &str| line.trim_start_matches('[').split([' ', ']']).next() == Some(key);
            assert!(everything.lines().any(is_shown), "{table} {key} is missing");
        }
    }
    shipped
}

#[test]
fn hipds_example_is_whole_and_changes_nothing_as_shipped() {
    assert_eq!(check(HIPD, Config::parse), Config::default());
}

#[test]
fn hipfws_example_is_whole() {
    assert_eq!(check(HIPFW, FirewallConfig::parse).clients, ["wlan0"]);
}
