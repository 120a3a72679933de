//! Reading a file that may hold a private key, from any system.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};
use zeroize::Zeroizing;

const MAX_FILE_LEN: usize = 1 << 20;

pub(super) fn read(path: &Path) -> Result<Zeroizing<String>> {
    // Sized ahead, so that growing leaves no copy of a key behind.
    let mut bytes = Zeroizing::new(Vec::with_capacity(MAX_FILE_LEN + 1));
    File::open(path)?.take(MAX_FILE_LEN as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_FILE_LEN, "it is larger than {} KiB", MAX_FILE_LEN / 1024);
    Ok(decode(&bytes))
}

/// A damaged character spoils only its own line.
fn decode(bytes: &[u8]) -> Zeroizing<String> {
    const DAMAGED: char = char::REPLACEMENT_CHARACTER;
    let mut text = Zeroizing::new(String::with_capacity(bytes.len() * DAMAGED.len_utf8()));
    // The XML parser would copy any text that has a carriage return, and not wipe the copy.
    let mut push = |character| text.extend(Some(character).filter(|&kept| kept != '\r'));
    let mut utf16 = |units: &[u8], read: fn([u8; 2]) -> u16| {
        char::decode_utf16(units.as_chunks().0.iter().copied().map(read))
            .for_each(|character| push(character.unwrap_or(DAMAGED)));
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => {
            for chunk in rest.utf8_chunks() {
                let damage = chunk.invalid().first().map(|_| DAMAGED);
                chunk.valid().chars().chain(damage).for_each(&mut push);
            }
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::decode;

    #[test]
    fn marks_and_carriage_returns_go_and_damage_stays_in_its_line() {
        assert_eq!(*decode(b"\xef\xbb\xbfa\r\nb\xe9\r\nc"), "a\nb\u{fffd}\nc");
        assert_eq!(*decode(b"\xff\xfea\0\r\0\n\0"), "a\n");
        assert_eq!(*decode(b"\xfe\xff\0a\xd8\0\0b"), "a\u{fffd}b");
    }
}
