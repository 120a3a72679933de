//! Data rates, such as `10 Mbit/s`.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use super::values::Parsed;

/// The kernel's token bucket overflows a little above the end.
const RANGE: RangeInclusive<f64> = 8e3..=100e9;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    pub bits_per_second: u64,
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Parsed<Self> {
        let trimmed = text.trim();
        let unit = trimmed.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let digits = &trimmed[..trimmed.len() - unit.len()];
        let bits = || {
            let number: f64 = digits.parse().map_err(|_| "is not a rate")?;
            let bits = number * bits_in(unit.trim_start())?;
            if digits.split_once('.').is_some_and(|(whole, rest)| whole != "0" && rest.len() == 3) {
                return Err("has a dot that could separate thousands");
            }
            RANGE.contains(&bits).then_some(bits).ok_or("is not from 8 kbit/s to 100 Gbit/s")
        };
        bits().map(|bits| Self { bits_per_second: bits.round() as u64 }).map_err(|cause| {
            format!("{text:?} {cause}; write it like \"500 kbit/s\" or \"2.5 Mbit/s\"")
        })
    }
}

/// Case matters only where it alone tells bits from bytes.
fn bits_in(unit: &str) -> Result<f64, &'static str> {
    const PREFIXES: [(&str, u32); 6] = [
        ("ki", 1 << 10),
        ("mi", 1 << 20),
        ("gi", 1 << 30),
        ("k", 1_000),
        ("m", 1_000_000),
        ("g", 1_000_000_000),
    ];
    let lower = unit.to_ascii_lowercase();
    let prefix = PREFIXES.into_iter().find(|(prefix, _)| lower.starts_with(prefix));
    let (len, factor) = prefix.map_or((0, 1), |(prefix, factor)| (prefix.len(), factor));
    // Whoever writes `m` for mega does not mind the case of the `b` either, and tc's `mbps` is bytes.
    let minds_case = !unit.starts_with(['m', 'g']);
    let bits = match (&lower[len..], &unit[len..]) {
        ("bit" | "bits" | "bit/s" | "bits/s", _) => 1.0,
        ("byte/s" | "bytes/s", _) => 8.0,
        (_, "bps" | "b/s") if minds_case => 1.0,
        (_, "Bps" | "B/s") if minds_case => 8.0,
        ("" | "b" | "bps" | "b/s", _) => return Err("could mean bits or bytes a second"),
        _ => return Err("is not a rate"),
    };
    Ok(f64::from(factor) * bits)
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (prefix, factor) = match self.bits_per_second {
            ..1_000_000 => ('k', 1e3),
            1_000_000..1_000_000_000 => ('M', 1e6),
            _ => ('G', 1e9),
        };
        write!(f, "{} {prefix}bit/s", self.bits_per_second as f64 / factor)
    }
}

#[cfg(test)]
mod tests {
    use super::Rate;

    #[test]
    fn rates_are_read_as_people_write_them() {
        for (spellings, shown) in [
            ("10 Mbit/s|10mbit| 10 MBIT/S |10Mbps|10 Mb/s|10000 kbps|10\u{a0}Mbits/s", "10 Mbit/s"),
            ("1.25 MB/s|1250kBps|1.25 mbyte/s|0.010 Gbit/s|10000000 bps", "10 Mbit/s"),
            ("64 KiB/s|512 Kibit/s", "524.288 kbit/s"),
            ("8 Kbps|1000 B/s", "8 kbit/s"),
            ("100Gbps", "100 Gbit/s"),
        ] {
            for text in spellings.split('|') {
                assert_eq!(text.parse::<Rate>().unwrap().to_string(), shown, "{text}");
            }
        }
    }

    #[test]
    fn an_ambiguous_rate_is_refused_with_its_cause() {
        for (spellings, cause) in [
            ("10|10M|10 k|10 MB|10mbps|10 mb/s|10 MBPS|10 KB/S", "bits or bytes"),
            ("16.000 kbit/s", "thousands"),
            ("0 Mbit/s|7999 bit/s|101 Gbit/s", "from 8 kbit/s"),
            (
                "|fast|Mbit/s|-1 Mbit/s|1,5 Mbit/s|1.2.3 Mbit/s|1e3 kbit|1 Mbit/min|1 Mé",
                "not a rate",
            ),
        ] {
            for text in spellings.split('|') {
                assert!(text.parse::<Rate>().unwrap_err().contains(cause), "{text}");
            }
        }
    }
}
