//! Asking an HTTP proxy for a tunnel (RFC 9110 §9.3.6), with Basic authentication (RFC 7617).

use anyhow::{Context, Result, bail, ensure};
use data_encoding::BASE64;
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use zeroize::Zeroizing;

use crate::connection::Stream;

const MAX_ANSWER_LEN: usize = 8 * 1024;
const MAX_HEADERS: usize = 64;

/// `authority` is the server's host and port. `userinfo` is as in a URL.
pub async fn open_tunnel(
    stream: &mut dyn Stream,
    authority: &str,
    userinfo: Option<&str>,
) -> Result<()> {
    stream.write_all(request(authority, userinfo).as_bytes()).await?;
    // The server waits for us, so nothing follows the answer.
    let (mut answer, mut len) = (vec![0; MAX_ANSWER_LEN], 0);
    let status = loop {
        ensure!(len < MAX_ANSWER_LEN, "its answer is too long");
        let more = stream.read(&mut answer[len..]).await?;
        ensure!(more > 0, "it has closed the connection");
        len += more;
        if let Some(status) = status(&answer[..len])? {
            break status;
        }
    };
    match status {
        200..=299 => Ok(()),
        407 if userinfo.is_none() => {
            bail!("it answers 407; give it a user and a password, as in http://USER:PASSWORD@HOST")
        }
        401 | 407 => bail!("it answers {status}; check its user and password"),
        403 => bail!("it answers 403; it must allow CONNECT to {authority}"),
        _ => bail!("it answers {status}"),
    }
}

fn request(authority: &str, userinfo: Option<&str>) -> Zeroizing<String> {
    // Neither grows, which would leave copies of the password behind.
    let len = userinfo.map_or(0, str::len) + 1;
    let mut credentials = Zeroizing::new(Vec::with_capacity(len));
    let mut request = Zeroizing::new(String::with_capacity(128 + 2 * (authority.len() + len)));
    request.push_str(&format!("CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n"));
    if let Some(userinfo) = userinfo {
        credentials.extend(percent_decode_str(userinfo));
        credentials.extend((!userinfo.contains(':')).then_some(b':'));
        request.push_str("Proxy-Authorization: Basic ");
        BASE64.encode_append(&credentials, &mut request);
        request.push_str("\r\n");
    }
    request.push_str("\r\n");
    request
}

/// `None` while the answer is not whole.
fn status(answer: &[u8]) -> Result<Option<u16>> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut response = httparse::Response::new(&mut headers);
    let progress = response.parse(answer).ok().context("its answer is not HTTP")?;
    Ok(response.code.filter(|_| progress.is_complete()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_credentials_are_those_of_rfc_7617s_example() {
        assert_eq!(
            *super::request("[2001:db8::1]:443", Some("Aladdin:open%20sesame")),
            "CONNECT [2001:db8::1]:443 HTTP/1.1\r\nHost: [2001:db8::1]:443\r\n\
             Proxy-Authorization: Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ==\r\n\r\n"
        );
    }
}
