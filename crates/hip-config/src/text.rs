//! Text from the network, made safe for a terminal or a log.

use std::fmt::{self, Write};

/// Shows as escapes whatever could move the cursor, end the line or turn the writing around.
pub struct Printable<'a>(pub &'a str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '"' | '\'' | '\\' => f.write_char(character),
            _ => character.escape_debug().fmt(f),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Printable;

    #[test]
    fn only_what_is_not_plain_text_is_escaped() {
        let plain = "Zoë's \"host\" C:\\ 東京";
        assert_eq!(Printable(plain).to_string(), plain);
        let hostile = "a\x1b[2J\r\n\u{9b}\u{202e}\u{2028}\u{2066}\0";
        let shown = r"a\u{1b}[2J\r\n\u{9b}\u{202e}\u{2028}\u{2066}\0";
        assert_eq!(Printable(hostile).to_string(), shown);
    }
}
