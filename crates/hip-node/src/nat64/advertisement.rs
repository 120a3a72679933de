//! The PREF64 option of router advertisements (RFC 8781).

use std::time::Duration;

use crate::nat64_prefix::Nat64Prefix;

/// RFC 4861 §4.2.
const TYPE_AND_CODE: [u8; 2] = [134, 0];
const HEADER_LEN: usize = 16;
const PREF64: u8 = 38;

/// The NAT64 prefixes in an ICMPv6 message, with their lifetimes. `None` if it is no valid router
/// advertisement (RFC 4861 §6.1.2).
pub fn advertised_prefixes(message: &[u8]) -> Option<Vec<(Nat64Prefix, Duration)>> {
    let mut options = message.get(HEADER_LEN..).filter(|_| message.starts_with(&TYPE_AND_CODE))?;
    let mut found = Vec::new();
    while !options.is_empty() {
        let len = 8 * usize::from(*options.get(1).filter(|&&len| len > 0)?);
        let option;
        (option, options) = options.split_at_checked(len)?;
        if let &[PREF64, 2, high, low, ref bits @ ..] = option {
            let (field, mut address) = (u16::from_be_bytes([high, low]), [0; 16]);
            address[..12].copy_from_slice(bits);
            let len = Nat64Prefix::LENGTHS.get(usize::from(field & 7));
            let prefix = len.and_then(|&len| Nat64Prefix::new(address.into(), len));
            found.extend(prefix.map(|prefix| (prefix, Duration::from_secs((field & !7).into()))));
        }
    }
    Some(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(options: &str) -> Option<Vec<String>> {
        let header = "86000000400007080000000000000000";
        let found = advertised_prefixes(&hex::decode(format!("{header}{options}")).unwrap())?;
        Some(found.iter().map(|(prefix, lifetime)| format!("{prefix} {lifetime:?}")).collect())
    }

    #[test]
    fn prefixes_are_found_among_other_options_and_unknown_forms_are_skipped() {
        let options = [
            "05010000000005dc",
            "260207080064ff9b0000000000000000",
            "2602000c20010db801ffffffffffffff",
            "2602070e20010db80000000000000000",
            "2603070820010db800000000000000000000000000000000",
        ];
        assert_eq!(
            read(&options.concat()).unwrap(),
            ["64:ff9b::/96 1800s", "2001:db8:100::/40 8s"]
        );
    }

    #[test]
    fn an_option_that_is_empty_or_cut_short_voids_the_message() {
        for rest in ["0500000000000000", "0502000000000000", "05"] {
            assert_eq!(read(&format!("260207080064ff9b0000000000000000{rest}")), None);
        }
    }
}
