//! Key logs as they reach a user's hands.

use crate::{RAW, REKEY, Sample};

fn log() -> String {
    Sample::vector(REKEY).keylog.unwrap()
}

fn with(keylog: String) -> Sample {
    Sample::vector(REKEY).with_keylog(Some(keylog))
}

#[test]
fn line_ends_order_and_other_entries_do_not_matter() {
    let stale = log().replace(r#""kij":""#, r#""kij":"00"#);
    let variants = [
        format!("\u{feff}{}", log().replace('\n', "\r\n")),
        format!("\n{}", log().replace('\n', "  \n\n")),
        log().trim_end().into(),
        log().replace(',', ",\n  ").replace('}', r#", "note": 1}"#),
        log().lines().rev().collect::<Vec<_>>().join("\n"),
        [stale, Sample::vector(RAW).keylog.unwrap(), log(), log()].concat(),
    ];
    for variant in variants {
        with(variant).decode().assert_all_passed();
    }
}

#[test]
fn a_missing_secret_leaves_packets_unchecked_and_fails_none() {
    let lines: Vec<_> = log().lines().map(String::from).collect();
    for missing in 0..lines.len() {
        let report = with([&lines[..missing], &lines[missing + 1..]].concat().join("\n")).decode();
        report.assert_none_failed();
        let unchecked = report.checks("unchecked");
        assert!(!unchecked.is_empty() && !report.payloads().is_empty());
        assert!(unchecked.iter().all(|check| check.ends_with("no secret in the key log fits")));
    }
    let foreign = with(Sample::vector(RAW).keylog.unwrap()).decode();
    assert_eq!(
        foreign.checks("unchecked")[0],
        "3 mac: the key log has no secret for these two hosts"
    );
    assert!(with(String::new()).run(&[]).success().contains("the key log is empty"));
}

#[test]
fn a_cut_last_line_is_left_out_with_a_warning() {
    for ending in ["", "\n"] {
        let report = with(format!("{}{}{ending}", log(), &log()[..70])).decode();
        report.assert_all_passed();
        assert_eq!(
            report.summary["warnings"][0],
            "line 4 of the key log is cut off, and was left out"
        );
    }
}

#[test]
fn an_error_names_the_line_and_shows_no_secret() {
    let secret = "5ec7e75ec7e75ec7e7";
    let entry = |initiator: &str, kij: &str| {
        format!(r#"{{"initiator": "{initiator}", "responder": "2001:22::2", "kij": "{kij}"}}"#)
    };
    let cases = [
        (format!("\"{secret}\""), "line 5 is not of the form"),
        (format!(r#"{{"kij": "{secret}"}}"#), "line 5 is not of the form"),
        (format!(r#"{{"kij": "{secret}"#), "line 5 is not of the form"),
        (entry(secret, "00"), "line 5: `initiator` is not a HIT"),
        (entry("2001:22::1", &secret[1..]), "line 5: `kij` is not pairs of hexadecimal digits"),
    ];
    for (line, cause) in cases {
        let outcome = with(format!("{}\n{line}\n{}", log(), log())).run(&["--json"]);
        outcome.fails_with(cause);
        assert!(!(outcome.stdout + &outcome.stderr).contains("c7e7"));
    }
}

#[test]
fn a_log_saved_as_utf_16_is_read() {
    let folder = tempfile::tempdir().unwrap();
    let text = format!("\u{feff}{}", log());
    let bytes: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    std::fs::write(folder.path().join("utf-16"), bytes).unwrap();
    let outcome =
        Sample::vector(REKEY).with_keylog(None).run_in(&folder, &["--json", "--keylog", "utf-16"]);
    crate::Report::from(outcome).assert_all_passed();
}
