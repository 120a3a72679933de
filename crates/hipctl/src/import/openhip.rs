//! OpenHIP's known_host_identities.xml and my_host_identities.xml.

use std::net::IpAddr;

use anyhow::{Context, Result, bail, ensure};
use hip_config::{Address, parse_host_name};
use hip_wire::UDP_PORT;
use roxmltree::{Document, Node};
use zeroize::Zeroizing;

use super::entry::{
    Contents, Entry, Format, Key, Number, StoredIdentity, Unusable, check_count, parse_hit, quote,
};

/// As many as a peer of the config file may have.
const MAX_ADDRESSES: usize = 16;
const MAX_NUMBER_DIGITS: usize = 4096;

pub fn parse(text: &str) -> Result<Contents> {
    let document = Document::parse(text).context("it is damaged XML")?;
    let root = document.root_element();
    let hosts: Vec<Node> = children(root, "host_identity").collect();
    check_count(hosts.len())?;
    let contents = match root.tag_name().name() {
        "known_host_identities" => {
            Contents::Peers(Format::Openhip, hosts.iter().copied().map(peer).collect())
        }
        "my_host_identities" => Contents::Identities(hosts.iter().copied().map(identity).collect()),
        other => bail!(
            "its root element is {}, not known_host_identities or my_host_identities",
            quote(other)
        ),
    };
    ensure!(!hosts.is_empty(), "it has no <host_identity>");
    Ok(contents)
}

fn peer(host: Node) -> Result<Entry, Unusable> {
    let hit = value(host, "HIT", parse_hit)?;
    let name = without_key_size(name(host));
    if let Some(extra) = children(host, "addr").nth(MAX_ADDRESSES) {
        return Err(unusable(extra, format!("a peer has at most {MAX_ADDRESSES} addresses")));
    }
    let mut addresses = children(host, "addr")
        .map(|node| address(content(node)).map_err(|reason| unusable(node, reason)))
        .collect::<Result<Vec<_>, _>>()?;
    if addresses.is_empty() {
        addresses.extend(parse_host_name(name).map(|name| Address::Name(name, UDP_PORT)));
    }
    let has_rendezvous = children(host, "RVS").next().is_some();
    Ok(Entry { line: line(host), hit, name: name.into(), addresses, has_rendezvous })
}

fn identity(host: Node) -> Result<StoredIdentity, Unusable> {
    let part = |tag| value(host, tag, |digits| number(tag, digits));
    // The numbers of DNS's key algorithms (RFC 5201 §5.2.8).
    let key = match host.attribute("alg_id").map(str::trim) {
        Some("3") => Key::Dsa { p: part("P")?, q: part("Q")?, g: part("G")?, x: part("PRIV")? },
        Some("5") => {
            Key::Rsa { n: part("N")?, e: part("E")?, d: part("D")?, p: part("P")?, q: part("Q")? }
        }
        _ => return Err(unusable(host, "its alg_id is neither 3 (DSA) nor 5 (RSA)".into())),
    };
    Ok(StoredIdentity { name: name(host).into(), hit: value(host, "HIT", parse_hit)?, key })
}

fn name<'a>(host: Node<'a, '_>) -> &'a str {
    children(host, "name").next().map(content).unwrap_or_default()
}

/// OpenHIP names an identity after its host and the bits of its key, as in `gw.example.org-1024`.
fn without_key_size(name: &str) -> &str {
    match name.rsplit_once('-') {
        Some((host, bits)) if bits.parse().is_ok_and(|bits: u16| bits >= 512) => host,
        _ => name,
    }
}

fn address(text: &str) -> Result<Address, String> {
    text.parse::<IpAddr>().map_err(|_| format!("{} is not an IP address", quote(text)))?;
    text.parse()
}

/// The error never shows the digits, which may be secret.
fn number(tag: &str, digits: &str) -> Result<Number, String> {
    let invalid = || format!("<{tag}> is not a hexadecimal number of at most 16384 bits");
    if !(1..=MAX_NUMBER_DIGITS).contains(&digits.len()) {
        return Err(invalid());
    }
    let mut even = Zeroizing::new(vec![b'0'; digits.len().next_multiple_of(2)]);
    even[digits.len() % 2..].copy_from_slice(digits.as_bytes());
    let mut bytes = Zeroizing::new(vec![0; even.len() / 2]);
    hex::decode_to_slice(&even, &mut bytes).map_err(|_| invalid())?;
    Ok(bytes)
}

fn value<T>(
    host: Node,
    tag: &'static str,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<T, Unusable> {
    let mut nodes = children(host, tag);
    match (nodes.next(), nodes.next()) {
        (Some(node), None) => parse(content(node)).map_err(|reason| unusable(node, reason)),
        (_, Some(second)) => Err(unusable(second, format!("this is a second <{tag}>"))),
        (None, None) => Err(unusable(host, format!("this <host_identity> has no <{tag}>"))),
    }
}

fn children<'a, 'text>(
    parent: Node<'a, 'text>,
    tag: &'static str,
) -> impl Iterator<Item = Node<'a, 'text>> {
    parent.children().filter(move |child| child.has_tag_name(tag))
}

fn content<'a>(node: Node<'a, '_>) -> &'a str {
    node.text().unwrap_or_default().trim()
}

fn line(node: Node) -> usize {
    node.document().text_pos_at(node.range().start).row as usize
}

fn unusable(node: Node, reason: String) -> Unusable {
    Unusable { line: line(node), reason }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn peers_have_their_addresses_or_else_their_name() {
        let text = "<known_host_identities><!-- <host_identity/> -->
            <host_identity><name>a.example-1024</name><HIT> 2001:14::1 </HIT></host_identity>
            <host_identity><name>node-7</name><addr>192.0.2.1</addr><addr>2001:db8::1</addr>
              <HIT>0x20010014000000000000000000000002</HIT><RVS>192.0.2.9</RVS></host_identity>
            <host_identity><LSI>1.0.0.1</LSI></host_identity>
            <host_identity><HIT>2001:14::3</HIT>
              <addr>2001:14::3</addr></host_identity>
            <host_identity><HIT>2001:14::4</HIT><HIT>2001:14::5</HIT></host_identity>
            </known_host_identities>";
        let Contents::Peers(_, entries) = parse(text).unwrap() else { panic!("not peers") };
        let describe = |entry: Result<Entry, Unusable>| match entry {
            Ok(Entry { line, hit, name, addresses, has_rendezvous }) => {
                let addresses: Vec<_> = addresses.iter().map(Address::to_string).collect();
                format!("{line} {hit} {name} {} {has_rendezvous}", addresses.join(","))
            }
            Err(Unusable { line, reason }) => format!("{line} {reason}"),
        };
        let expected = [
            "2 2001:14::1 a.example a.example false",
            "3 2001:14::2 node-7 192.0.2.1,2001:db8::1 true",
            "5 this <host_identity> has no <HIT>",
            "7 2001:14::3 is a HIT; an ordinary IP address is needed here",
            "8 this is a second <HIT>",
        ];
        assert_eq!(entries.into_iter().map(describe).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn numbers_may_have_an_odd_count_of_digits_and_are_never_shown() {
        assert_eq!(*number("E", "10001").unwrap(), [1, 0, 1]);
        for digits in ["", "C0FFEEG", "C0FFEEé", &"C0FFEE".repeat(1000)] {
            assert!(!number("D", digits).unwrap_err().contains("C0FFEE"));
        }
    }

    #[test]
    fn entities_and_deep_nesting_are_refused() {
        let entities = "<!DOCTYPE a [<!ENTITY b \"c\">]><known_host_identities>&b;\
            <host_identity/></known_host_identities>";
        assert!(parse(entities).is_err());
        assert!(parse(&"<a>".repeat(300_000)).is_err());
    }
}
