//! The hosts files of HIPL (`HIT NAME [ALIAS]`) and cutehip (`HIT IPV4`).

use std::net::Ipv4Addr;

use anyhow::{Result, ensure};
use hip_config::{Address, parse_host_name};

use super::entry::{Contents, Entry, Format, HIPL_PORT, Unusable, check_count, parse_hit, quote};

pub fn parse(text: &str) -> Result<Contents> {
    let lines: Vec<(usize, Vec<&str>)> = (1..)
        .zip(text.lines())
        .map(|(number, line)| (number, fields(line)))
        .filter(|(_, fields)| !fields.is_empty())
        .collect();
    // Checked first, so that no line of some other file, such as a key, is ever shown.
    let after_hits: Vec<Option<&&str>> = lines
        .iter()
        .filter(|(_, fields)| parse_hit(fields[0]).is_ok())
        .map(|(_, fields)| fields.get(1))
        .collect();
    ensure!(
        !after_hits.is_empty(),
        "no line begins with a HIT; expected a hosts file of HIPL or cutehip, a key in PEM form such as HIPL's, or OpenHIP's known_host_identities.xml or my_host_identities.xml"
    );
    check_count(lines.len())?;
    let with_address = after_hits.iter().flatten().filter(|field| is_ipv4(field)).count();
    let format = if 2 * with_address >= after_hits.len() { Format::Cutehip } else { Format::Hipl };
    let entries = lines.iter().map(|&(line, ref fields)| {
        entry(format, line, fields).map_err(|reason| Unusable { line, reason })
    });
    Ok(Contents::Peers(format, entries.collect()))
}

fn fields(line: &str) -> Vec<&str> {
    line.split('#').next().unwrap_or_default().split_whitespace().collect()
}

fn is_ipv4(text: &str) -> bool {
    text.parse::<Ipv4Addr>().is_ok()
}

fn entry(format: Format, line: usize, fields: &[&str]) -> Result<Entry, String> {
    let (hit, name, address) = match (format, fields) {
        (Format::Cutehip, &[hit, address]) if is_ipv4(address) => {
            (parse_hit(hit)?, String::new(), address.parse()?)
        }
        (Format::Cutehip, _) => return Err("expected a HIT and an IPv4 address".into()),
        (_, &[lsi, ..]) if is_ipv4(lsi) => {
            return Err(format!("{lsi} is an LSI; hipd chooses its own, from `aliases`"));
        }
        (_, &[hit, name] | &[hit, name, _]) => {
            let hit = parse_hit(hit)?;
            let name =
                parse_host_name(name).map_err(|_| format!("{} is not a host name", quote(name)))?;
            (hit, name.clone(), Address::Name(name, HIPL_PORT))
        }
        _ => return Err("expected a HIT, a host name and at most one alias".into()),
    };
    Ok(Entry { line, hit, name, addresses: vec![address], has_rendezvous: false })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summary(text: &str) -> (Format, Vec<String>) {
        let Contents::Peers(format, entries) = parse(text).unwrap() else { panic!("not peers") };
        let describe = |entry: Result<Entry, Unusable>| match entry {
            Ok(Entry { line, hit, addresses, .. }) => format!("{line} {hit} {}", addresses[0]),
            Err(Unusable { line, reason }) => format!("{line} {reason}"),
        };
        (format, entries.into_iter().map(describe).collect())
    }

    #[test]
    fn hipl_names_are_addresses() {
        let (format, lines) = summary(
            "# ours\n\n 2001:1e::1\tAnn.Example.org ann # desk\n1.0.0.2 ann\n2001:db8::1 bob\n\
             2001:1e::2\n2001:1e::3 a\x1b[2J\n2001:1e::4 192.0.2.1",
        );
        assert_eq!(format, Format::Hipl);
        let expected = [
            "3 2001:1e::1 ann.example.org:50500",
            "4 1.0.0.2 is an LSI; hipd chooses its own, from `aliases`",
            "5 \"2001:db8::1\" is not a HIT",
            "6 expected a HIT, a host name and at most one alias",
            r#"7 "a\u{1b}[2J" is not a host name"#,
            "8 \"192.0.2.1\" is not a host name",
        ];
        assert_eq!(lines, expected);
    }

    #[test]
    fn cutehip_is_known_by_its_addresses() {
        let (format, lines) = summary(
            "2001:21::2 192.0.2.256\n2001:0021:0000:0000:0000:0000:0000:0001 192.0.2.1\n\
             2001:21::3 224.0.0.1",
        );
        assert_eq!(format, Format::Cutehip);
        let expected = [
            "1 expected a HIT and an IPv4 address",
            "2 2001:21::1 192.0.2.1",
            "3 224.0.0.1 is not the address of one host",
        ];
        assert_eq!(lines, expected);
    }
}
