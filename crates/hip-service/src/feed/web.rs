//! Asking a web server for the list.

use std::io::Read;
use std::time::Duration;

use anyhow::{Result, anyhow};
use hip_control::config::Token;
use ureq::config::{ConfigBuilder, RedirectAuthHeaders};
use ureq::http::{HeaderValue, Response};
use ureq::typestate::AgentScope;
use ureq::{Agent, Body, Error};
use zeroize::Zeroizing;

const CONNECT_PATIENCE: Duration = Duration::from_secs(10);
const PATIENCE: Duration = Duration::from_secs(120);
const BUFFER_LEN: usize = 16 * 1024;

/// The token does not follow a redirect to another host.
pub(super) fn get(url: &str, token: Option<&Token>) -> Result<impl Read + use<>> {
    // Plain HTTP is tried without the certificates, which take more memory than all else in a fetch.
    let plain = (!url.starts_with("https"))
        .then(|| ask(url, token, settings().max_redirects(0)))
        .transpose()?;
    let response = match plain.filter(|response| !response.status().is_redirection()) {
        Some(response) => response,
        #[cfg(feature = "https")]
        None => ask(url, token, settings().tls_config(tls()))?,
        #[cfg(not(feature = "https"))]
        None => ask(url, token, settings())?,
    };
    Ok(response.into_body().into_reader())
}

fn settings() -> ConfigBuilder<AgentScope> {
    Agent::config_builder()
        .user_agent(concat!("hipd/", env!("CARGO_PKG_VERSION")))
        .timeout_connect(Some(CONNECT_PATIENCE))
        .timeout_recv_response(Some(CONNECT_PATIENCE))
        .timeout_global(Some(PATIENCE))
        .redirect_auth_headers(RedirectAuthHeaders::SameHost)
        .input_buffer_size(BUFFER_LEN)
        .output_buffer_size(BUFFER_LEN)
}

fn ask(
    url: &str,
    token: Option<&Token>,
    settings: ConfigBuilder<AgentScope>,
) -> Result<Response<Body>> {
    let mut request = settings.build().new_agent().get(url).header("Cache-Control", "no-cache");
    if let Some(token) = token {
        let mut value =
            HeaderValue::from_str(&Zeroizing::new(["Bearer ", &token.read()?].concat()))?;
        value.set_sensitive(true);
        request = request.header("Authorization", value);
    }
    request.call().map_err(|error| match error {
        Error::StatusCode(code @ (401 | 403)) => {
            anyhow!("the server answers {code}; check the token")
        }
        Error::StatusCode(code) => anyhow!("the server answers {code}"),
        Error::TlsRequired => {
            anyhow!("it needs TLS, and this program was built without its feature `https`")
        }
        // Their text would repeat the address, with its secrets.
        Error::BadUri(_) | Error::Http(_) => anyhow!("the address is not valid"),
        Error::Io(error) => error.into(),
        error => error.into(),
    })
}

/// Reads the system's certificates each time, so that they take no memory in between.
#[cfg(feature = "https")]
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is built in already")]
fn tls() -> ureq::tls::TlsConfig {
    let found = rustls_native_certs::load_native_certs().certs;
    let roots = found.iter().map(|root| ureq::tls::Certificate::from_der(root).to_owned());
    let provider = rustls::crypto::ring::default_provider();
    let provider = rustls::crypto::CryptoProvider { key_provider: &NoKeys, ..provider };
    ureq::tls::TlsConfig::builder()
        .root_certs(roots.into())
        .unversioned_rustls_crypto_provider(provider.into())
        .build()
}

/// We show no certificate, so the code that would sign with one stays out of the program.
#[cfg(feature = "https")]
#[derive(Debug)]
struct NoKeys;

#[cfg(feature = "https")]
impl rustls::crypto::KeyProvider for NoKeys {
    fn load_private_key(
        &self,
        _: rustls::pki_types::PrivateKeyDer<'static>,
    ) -> Result<std::sync::Arc<dyn rustls::sign::SigningKey>, rustls::Error> {
        Err(rustls::Error::General("no client certificate is used".into()))
    }
}
