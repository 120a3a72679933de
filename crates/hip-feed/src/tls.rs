//! The certificates that a web source is checked against.

use ureq::tls::{Certificate, TlsConfig};

/// Reads the system's certificates each time, so that they take no memory in between. Also gives the
/// reason why some are missing.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is built in already")]
pub(crate) fn config() -> (TlsConfig, Option<String>) {
    let found = rustls_native_certs::load_native_certs();
    let problem = match found.errors.first() {
        Some(error) => Some(format!("trusted certificates cannot be read ({error})")),
        None if found.certs.is_empty() => {
            Some("this system has no trusted certificates; install ca-certificates".into())
        }
        None => None,
    };
    let roots = found.certs.iter().map(|root| Certificate::from_der(root).to_owned());
    let provider = rustls::crypto::ring::default_provider();
    let provider = rustls::crypto::CryptoProvider { key_provider: &NoKeys, ..provider };
    let config = TlsConfig::builder()
        .root_certs(roots.into())
        .unversioned_rustls_crypto_provider(provider.into())
        .build();
    (config, problem)
}

/// We show no certificate, so the code that would sign with one stays out of the program.
#[derive(Debug)]
struct NoKeys;

impl rustls::crypto::KeyProvider for NoKeys {
    fn load_private_key(
        &self,
        _: rustls::pki_types::PrivateKeyDer<'static>,
    ) -> Result<std::sync::Arc<dyn rustls::sign::SigningKey>, rustls::Error> {
        Err(rustls::Error::General("no client certificate is used".into()))
    }
}
