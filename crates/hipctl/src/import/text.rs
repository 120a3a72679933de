//! Reading a file that may hold a private key, from any system.

use std::fs::File;
use std::path::Path;

use anyhow::Result;
use zeroize::Zeroizing;

const MAX_FILE_LEN: u64 = 1 << 20;

/// A damaged character spoils only its own line.
pub(super) fn read(path: &Path) -> Result<Zeroizing<String>> {
    let mut text = hip_config::read_text_lossy(File::open(path)?, MAX_FILE_LEN)?;
    // The XML parser would copy any text that has a carriage return, and not wipe the copy.
    text.retain(|character| character != '\r');
    Ok(text)
}

#[cfg(test)]
mod tests {
    #[test]
    fn marks_and_carriage_returns_go_and_damage_stays_in_its_line() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let decode = |bytes: &[u8]| {
            std::fs::write(&file, bytes).unwrap();
            super::read(file.path()).unwrap()
        };
        assert_eq!(*decode(b"\xef\xbb\xbfa\r\nb\xe9\r\nc"), "a\nb\u{fffd}\nc");
        assert_eq!(*decode(b"\xff\xfea\0\r\0\n\0"), "a\n");
        assert_eq!(*decode(b"\xfe\xff\0a\xd8\0\0b"), "a\u{fffd}b");
    }
}
