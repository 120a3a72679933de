//! Asking a web server for the list. We follow redirects ourselves, since each address has its own
//! proxy, and its own answer to whether it may see the credentials.

use std::io::Read;
use std::net::{IpAddr, ToSocketAddrs};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use hip_config::Token;
use iri_string::types::{UriReferenceStr, UriStr};
use ureq::http::{HeaderValue, Response, Uri, header};
use ureq::{Agent, Body, Error, Proxy};
use zeroize::Zeroizing;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(120);
const BUFFER_LEN: usize = 16 * 1024;
const MAX_REDIRECTS: usize = 10;
/// A library's own text would repeat the address, with its secrets.
const BAD_ADDRESS: &str = "the address is not valid";

/// An `http` or `https` address, taken apart so that its password is sent only on purpose.
#[derive(Clone)]
struct Address {
    is_https: bool,
    /// With its `@`, or empty.
    userinfo: String,
    host: String,
    /// The port and all after it.
    rest: String,
}

impl Address {
    fn parse(text: &str) -> Option<Self> {
        let uri: Uri = text.parse().ok()?;
        let is_https =
            ["http", "https"].iter().position(|&one| uri.scheme_str() == Some(one))? == 1;
        let (authority, host) = (uri.authority()?.as_str(), uri.host()?);
        let (userinfo, server) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        let port = server.strip_prefix(host)?;
        // A slash in a password would make a host of the user's name, and a path of the rest.
        if port.len() > 1 && uri.port_u16().is_none() {
            return None;
        }
        let rest = format!("{port}{}", uri.path_and_query()?);
        Some(Self { is_https, userinfo: userinfo.into(), host: host.to_ascii_lowercase(), rest })
    }

    fn with_userinfo(&self, userinfo: &str) -> String {
        let scheme = if self.is_https { "https" } else { "http" };
        format!("{scheme}://{userinfo}{}{}", self.host, self.rest)
    }

    /// RFC 3986, section 5.
    fn join(&self, location: &str) -> Option<Self> {
        Self::parse(location).or_else(|| {
            let base = self.with_userinfo("");
            let base = UriStr::new(base.split('?').next()?).ok()?.to_absolute();
            Self::parse(&UriReferenceStr::new(location).ok()?.resolve_against(base).to_string())
        })
    }

    /// No other name counts, since DNS could answer otherwise when we connect.
    fn is_loopback(&self) -> bool {
        let is_loopback = |address: IpAddr| address.to_canonical().is_loopback();
        if self.host == "localhost" {
            let found = ("localhost", 0).to_socket_addrs();
            return found.is_ok_and(|mut all| all.all(|one| is_loopback(one.ip())));
        }
        self.host.trim_matches(['[', ']']).parse().is_ok_and(is_loopback)
    }
}

/// The token and the password go to the source's own host alone, over TLS or on loopback.
pub(crate) fn get(url: &str, token: Option<&Token>) -> Result<impl Read + use<>> {
    let source = Address::parse(url).context(BAD_ADDRESS)?;
    let has_credentials = token.is_some() || !source.userinfo.is_empty();
    let (mut address, deadline) = (source.clone(), Instant::now() + TIMEOUT);
    for _ in 0..=MAX_REDIRECTS {
        let is_own_host = address.host == source.host;
        let authorizes =
            has_credentials && is_own_host && (address.is_https || address.is_loopback());
        // A proxy would read them.
        let proxy = if authorizes && !address.is_https { None } else { proxy_for(&address)? };
        let url = address.with_userinfo(if authorizes { &source.userinfo } else { "" });
        let response = ask(&url, token.filter(|_| authorizes), proxy.clone(), deadline)
            .map_err(|error| through(proxy.as_ref(), error))?;
        let refusal = match (response.status().as_u16(), response.headers().get(header::LOCATION)) {
            (200..=299, _) => return Ok(response.into_body().into_reader()),
            (300..=399, Some(location)) => {
                let next = location.to_str().ok().and_then(|location| address.join(location));
                address = next.context("the server redirects to an address that is not valid")?;
                continue;
            }
            (407, _) => anyhow!("the answer is 407; check the proxy's user and password"),
            (code @ (401 | 403), _) if has_credentials && !is_own_host => {
                anyhow!(
                    "the server answers {code}; no token or password follows a redirect to another host"
                )
            }
            (code @ (401 | 403), _) if has_credentials && !authorizes => {
                anyhow!(
                    "the server answers {code}; no token or password is sent over plain HTTP, so use https"
                )
            }
            (code @ (401 | 403), _) => anyhow!("the server answers {code}; check the token"),
            (code, _) => anyhow!("the server answers {code}"),
        };
        return Err(through(proxy.as_ref(), refusal));
    }
    bail!("the server redirects more than {MAX_REDIRECTS} times")
}

fn proxy_for(Address { is_https, host, .. }: &Address) -> Result<Option<Proxy>> {
    let proxy = hip_config::Proxy::select(*is_https, host, |name| std::env::var(name).ok())?;
    let convert = |proxy: hip_config::Proxy| {
        Proxy::new(&proxy.url())
            .map_err(|_| anyhow!("the address of the proxy {proxy} is not valid"))
    };
    proxy.map(convert).transpose()
}

fn through(proxy: Option<&Proxy>, error: anyhow::Error) -> anyhow::Error {
    let Some(proxy) = proxy else { return error };
    error.context(format!("through the proxy {}:{}", proxy.host(), proxy.port()))
}

fn ask(
    url: &str,
    token: Option<&Token>,
    proxy: Option<Proxy>,
    deadline: Instant,
) -> Result<Response<Body>> {
    let settings = Agent::config_builder()
        .user_agent(concat!("hipd/", env!("CARGO_PKG_VERSION")))
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_recv_response(Some(CONNECT_TIMEOUT))
        .timeout_global(Some(deadline.saturating_duration_since(Instant::now())))
        .max_redirects(0)
        .http_status_as_error(false)
        .input_buffer_size(BUFFER_LEN)
        .output_buffer_size(BUFFER_LEN);
    // The certificates take more memory than all else in a fetch, and plain HTTP does without.
    #[cfg(feature = "https")]
    let (settings, missing_certificates) = if url.starts_with("https")
        || proxy.as_ref().is_some_and(|proxy| proxy.protocol() == ureq::ProxyProtocol::Https)
    {
        let (tls, problem) = super::tls::config();
        (settings.tls_config(tls), problem)
    } else {
        (settings, None)
    };
    #[cfg(not(feature = "https"))]
    let missing_certificates = None::<String>;

    let agent = settings.proxy(proxy).build().new_agent();
    let mut request = agent.get(url).header("Cache-Control", "no-cache");
    if let Some(token) = token {
        let mut value =
            HeaderValue::from_str(&Zeroizing::new(["Bearer ", &token.read()?].concat()))?;
        value.set_sensitive(true);
        request = request.header("Authorization", value);
    }
    request.call().map_err(|error| {
        let error = match error {
            Error::TlsRequired => {
                anyhow!("it needs TLS, and this program was built without its feature `https`")
            }
            Error::BadUri(_) | Error::Http(_) => anyhow!(BAD_ADDRESS),
            Error::Io(error) => error.into(),
            error => error.into(),
        };
        missing_certificates.into_iter().fold(error, anyhow::Error::context)
    })
}
