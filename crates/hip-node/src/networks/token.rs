//! An invitation as text that survives being mailed and pasted.

use anyhow::{Context, Result, ensure};
use data_encoding::BASE32_NOPAD;
use hip_wire::Hit;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use super::directory::{Hub, check_hubs};
use super::name::check_name;
use super::serde_hit;

const PREFIX: &str = "hip";
const VERSION: char = '1';
const CHECKSUM_LEN: usize = 4;
/// Base32 has this many characters for each 5 bytes.
const GROUP_LEN: usize = 8;

pub(super) type Secret = Zeroizing<[u8; 16]>;

#[derive(Serialize, Deserialize)]
pub(super) struct Token {
    pub(super) network: String,
    #[serde(with = "serde_hit")]
    pub(super) signer: Hit,
    /// The one that has the network's key.
    pub(super) hub: Hub,
    pub(super) secret: Secret,
}

impl Token {
    pub(super) fn encode(&self) -> Result<Zeroizing<String>> {
        let body = Zeroizing::new(postcard::to_extend(self, Vec::with_capacity(2048))?);
        let len = u16::try_from(body.len())?.to_be_bytes();
        let checksum = Sha256::digest(&*body);
        let bytes = Zeroizing::new([&len, &body[..], &checksum[..CHECKSUM_LEN]].concat());
        let mut text = Zeroizing::new(String::with_capacity(4096));
        text.extend(PREFIX.chars().chain([VERSION]));
        BASE32_NOPAD.encode_append(&bytes, &mut text);
        text.make_ascii_lowercase();
        Ok(text)
    }

    /// No error quotes the text, which may be all but right.
    pub(super) fn parse(text: &str) -> Result<Self> {
        // Line breaks, quotes and a mail's `>` are no part of it, and nor are the words around it.

        let mut bare = Zeroizing::new(String::with_capacity(text.len()));
        bare.extend(text.chars().filter(|it| it.is_alphanumeric()));
        bare.make_ascii_uppercase();
        let prefix = PREFIX.to_ascii_uppercase();
        let start = bare.find(&format!("{prefix}{VERSION}")).unwrap_or(0);
        let rest = bare[start..].strip_prefix(&prefix).context(
            "that is no token: one begins with hip1, and `hipctl invite` on the hub prints it",
        )?;
        let digits = rest.strip_prefix(VERSION).context(
            "the token is mistyped at its beginning, or is from a later version of hipd",
        )?;
        let (mistyped, cut) = (
            "the token is mistyped; copy it again",
            "the token is cut short; copy all of it, with every line",
        );
        let start = digits.as_bytes().get(..GROUP_LEN).context(cut)?;
        let start = BASE32_NOPAD.decode(start).ok().context(mistyped)?;
        let len = usize::from(u16::from_be_bytes([start[0], start[1]]));
        let digits = digits
            .as_bytes()
            .get(..BASE32_NOPAD.encode_len(2 + len + CHECKSUM_LEN))
            .context(cut)?;
        let bytes = Zeroizing::new(BASE32_NOPAD.decode(digits).ok().context(mistyped)?);
        let (body, checksum) = bytes[2..].split_at(len);
        ensure!(Sha256::digest(body)[..CHECKSUM_LEN] == *checksum, mistyped);
        let token: Self = postcard::from_bytes(body).ok().context(mistyped)?;
        check_name(&token.network).and_then(|()| check_hubs(std::slice::from_ref(&token.hub)))?;
        Ok(token)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token() -> String {
        let [signer, hit] = ["2001:22::1", "2001:22::2"].map(|text| text.parse().unwrap());
        let hub = Hub { hit, addresses: vec!["hub.example.org".into()] };
        Token { network: "home".into(), signer, hub, secret: [7; 16].into() }
            .encode()
            .unwrap()
            .to_string()
    }

    fn error(text: &str) -> String {
        Token::parse(text).err().expect(text).to_string()
    }

    #[test]
    fn a_token_survives_mail_and_pasting() {
        let text = token();
        let (first, second) = text.split_at(70);
        for written in [
            format!("\u{feff} \"{text}\"\r\n"),
            format!("> {first}\r\n> {second}"),
            format!("\u{201c}{first}-\n{second}\u{201d}."),
            format!("sudo hipctl join {text}"),
            format!("Token: {text}\n\nRegards, Zoë"),
            text.to_uppercase(),
        ] {
            let token = Token::parse(&written).unwrap();
            assert_eq!((&*token.network, *token.secret), ("home", [7; 16]));
        }
    }

    #[test]
    fn every_cut_and_every_wrong_character_is_named() {
        let text = token();
        for at in 4..text.len() {
            assert!(error(&text[..at]).contains("cut short"), "{at}");
            for wrong in ["a", "b", "0", "é"].into_iter().filter(|it| *it != &text[at..=at]) {
                let error = error(&[&text[..at], wrong, &text[at + 1..]].concat());
                // The first characters give the length.
                assert!(error.contains("mistyped") || at < 8, "{at}: {error}");
            }
        }
        assert!(error("2001:22::1").contains("no token"));
        assert!(error(&text.replacen('1', "2", 1)).contains("later version"));
    }
}
