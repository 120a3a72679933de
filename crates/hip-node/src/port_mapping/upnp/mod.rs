//! UPnP's Internet Gateway Device. Every request goes to the gateway's own address, whatever it answers.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use iri_string::types::{UriReferenceStr, UriStr};
use quick_xml::events::Event;
use tokio::net::UdpSocket;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use ureq::Agent;

use super::request::{Grant, LIFETIME_SECONDS, Request};

const SSDP_PORT: u16 = 1900;
/// Devices of version 1.0 expect these headers also in a search that comes by unicast.
const SEARCH: &str = "M-SEARCH * HTTP/1.1\r\nHOST: 239.255.255.250:1900\r\nMAN: \"ssdp:discover\"\r\n\
                      MX: 1\r\nST: urn:schemas-upnp-org:device:InternetGatewayDevice:1\r\n\r\n";
const SEARCHES: usize = 2;
const SEARCH_TIMEOUT: Duration = Duration::from_secs(1);
const HTTP_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_HEADER_LEN: usize = 8 << 10;
const MAX_BODY_LEN: u64 = 64 << 10;
const MAX_SERVICES: usize = 3;
const SERVICE_TYPES: [&str; 3] = [
    "urn:schemas-upnp-org:service:WANIPConnection:2",
    "urn:schemas-upnp-org:service:WANIPConnection:1",
    "urn:schemas-upnp-org:service:WANPPPConnection:1",
];
const CONFLICT: u16 = 718;
const SAME_PORT_REQUIRED: u16 = 724;
const ONLY_PERMANENT_LEASES: u16 = 725;

/// One of the gateway's connections to the Internet.
#[derive(Debug, PartialEq)]
pub(super) struct Service {
    kind: &'static str,
    url: String,
}

/// Each element of an XML document in the order of their ends, with the text before that end.
struct Elements(Vec<(String, String)>);

pub(super) async fn find_and_map(request: Request) -> Result<(Service, Grant)> {
    let gateway = request.gateway.address;
    let location = on_gateway(&search(request).await?, gateway)?;
    let mut failure = anyhow!("it describes no connection to the Internet");
    for service in services(&fetch(location.clone(), None).await?, &location, gateway) {
        let service = service?;
        match service.map(request).await {
            Ok(grant) => return Ok((service, grant)),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

/// Returns the address of the description.
async fn search(Request { gateway, .. }: Request) -> Result<String> {
    // It is not connected, since some gateways answer from another port.
    let socket = UdpSocket::bind((gateway.local, 0)).await?;
    let mut buffer = vec![0; 1500];
    for _ in 0..SEARCHES {
        socket.send_to(SEARCH.as_bytes(), (gateway.address, SSDP_PORT)).await?;
        let answer = async {
            loop {
                let (len, sender) = socket.recv_from(&mut buffer).await?;
                if let Some(found) =
                    location(&buffer[..len]).filter(|_| sender.ip() == gateway.address)
                {
                    return Ok(found);
                }
            }
        };
        if let Ok(outcome) = timeout(SEARCH_TIMEOUT, answer).await {
            return outcome;
        }
    }
    bail!("no answer")
}

fn location(answer: &[u8]) -> Option<String> {
    let mut headers = [httparse::EMPTY_HEADER; 32];
    httparse::Response::new(&mut headers).parse(answer).ok()?;
    let header = headers.iter().find(|header| header.name.eq_ignore_ascii_case("location"))?;
    String::from_utf8(header.value.into()).ok()
}

/// The address is put together anew, so that no other parser can find another host in it.
fn on_gateway(url: &str, gateway: Ipv4Addr) -> Result<String> {
    let rebuild = || {
        let url = UriStr::new(url).ok().filter(|url| url.scheme_str() == "http")?;
        let server = url.authority_components().filter(|it| it.host().parse() == Ok(gateway))?;
        let port: u16 = server.port().unwrap_or("80").parse().ok()?;
        let query = url.query_str().map(|query| format!("?{query}")).unwrap_or_default();
        Some(format!("http://{gateway}:{port}{}{query}", url.path_str()))
    };
    rebuild().context("it names an address that is not its own")
}

fn services(description: &Elements, location: &str, gateway: Ipv4Addr) -> Vec<Result<Service>> {
    let base = description.text("URLBase").filter(|base| !base.is_empty()).unwrap_or(location);
    let resolve = |url: &str| {
        let base = UriStr::new(base).ok()?.to_absolute();
        Some(UriReferenceStr::new(url).ok()?.resolve_against(base).to_string())
    };
    let entries = description.0.split(|(name, _)| name == "service").filter_map(|entry| {
        let entry = Elements(entry.into());
        let kind = SERVICE_TYPES.into_iter().find(|&it| Some(it) == entry.text("serviceType"))?;
        let url = on_gateway(&resolve(entry.text("controlURL")?)?, gateway);
        Some(url.map(|url| Service { kind, url }))
    });
    entries.take(MAX_SERVICES).collect()
}

impl Service {
    pub(super) async fn map(&self, request: Request) -> Result<Grant> {
        let answer = self.call("GetExternalIPAddress", "").await?;
        let address = answer.text("NewExternalIPAddress").and_then(|text| text.parse().ok());
        let address = address.filter(|it: &Ipv4Addr| !it.is_unspecified());
        let address = address.context("it has no address outside")?;

        let (internal, client) = (request.internal_port.get(), request.gateway.local);
        let (mut port, mut lease, mut refusal) = (request.external_port, LIFETIME_SECONDS, 0);
        for _ in 0..4 {
            let arguments = format!(
                "{}<NewInternalPort>{internal}</NewInternalPort>\
                 <NewInternalClient>{client}</NewInternalClient><NewEnabled>1</NewEnabled>\
                 <NewPortMappingDescription>HIP</NewPortMappingDescription>\
                 <NewLeaseDuration>{lease}</NewLeaseDuration>",
                mapping_key(port)
            );
            let answer = self.call("AddPortMapping", &arguments).await?;
            let Some(code) = answer.error_code() else {
                return Ok(Grant::new(SocketAddrV4::new(address, port), LIFETIME_SECONDS));
            };
            refusal = code;
            match code {
                CONFLICT => port = port.wrapping_add(1).max(1024),
                SAME_PORT_REQUIRED => port = internal,
                ONLY_PERMANENT_LEASES => lease = 0,
                _ => break,
            }
        }
        bail!("it refuses with the error {refusal}")
    }

    pub(super) async fn unmap(&self, port: u16) -> Result<()> {
        match self.call("DeletePortMapping", &mapping_key(port)).await?.error_code() {
            Some(code) => bail!("it refuses with the error {code}"),
            None => Ok(()),
        }
    }

    async fn call(&self, action: &str, arguments: &str) -> Result<Elements> {
        let Self { kind, url } = self;
        let body = format!(
            "<?xml version=\"1.0\"?>\r\n\
             <s:Envelope xmlns:s=\"http://schemas.xmlsoap.org/soap/envelope/\" \
             s:encodingStyle=\"http://schemas.xmlsoap.org/soap/encoding/\">\
             <s:Body><u:{action} xmlns:u=\"{kind}\">{arguments}</u:{action}></s:Body></s:Envelope>\r\n"
        );
        fetch(url.clone(), Some((format!("\"{kind}#{action}\""), body))).await
    }
}

fn mapping_key(port: u16) -> String {
    format!(
        "<NewRemoteHost></NewRemoteHost><NewExternalPort>{port}</NewExternalPort>\
         <NewProtocol>UDP</NewProtocol>"
    )
}

/// A GET, or with `soap` a POST of that action and body. A fault with a code counts as an answer.
async fn fetch(url: String, soap: Option<(String, String)>) -> Result<Elements> {
    let exchange = move || {
        let settings = Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_global(Some(HTTP_TIMEOUT))
            .max_response_header_size(MAX_HEADER_LEN)
            .input_buffer_size(2 * MAX_HEADER_LEN)
            .output_buffer_size(2 * MAX_HEADER_LEN);
        let agent = settings.build().new_agent();
        let mut response = match soap {
            None => agent.get(url).call(),
            Some((action, body)) => {
                let request = agent.post(url).content_type("text/xml; charset=\"utf-8\"");
                request.header("SOAPAction", action).send(body)
            }
        }?;
        let body = response.body_mut().with_config().limit(MAX_BODY_LEN).read_to_vec()?;
        let (status, elements) =
            (response.status(), Elements::parse(&String::from_utf8_lossy(&body)));
        match status.is_success() || elements.error_code().is_some() {
            true => Ok(elements),
            false => bail!("it answers {}", status.as_u16()),
        }
    };
    spawn_blocking(exchange).await?
}

impl Elements {
    /// It keeps what comes before a mistake.
    fn parse(xml: &str) -> Self {
        let (mut reader, mut found, mut text) =
            (quick_xml::Reader::from_str(xml), Vec::new(), String::new());
        loop {
            match reader.read_event() {
                Ok(Event::Start(_)) => text.clear(),
                Ok(Event::Text(piece)) => text += &piece,
                Ok(Event::GeneralRef(name)) => {
                    text += quick_xml::escape::resolve_xml_entity(&name).unwrap_or_default()
                }
                Ok(Event::End(end)) => {
                    found.push((end.local_name().as_ref().into(), text.trim().into()));
                    text.clear();
                }
                Ok(Event::Eof) | Err(_) => return Self(found),
                Ok(_) => {}
            }
        }
    }

    fn text(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|element| element.0 == name).map(|element| element.1.as_str())
    }

    fn error_code(&self) -> Option<u16> {
        self.text("errorCode").map(|code| code.parse().unwrap_or(0))
    }
}

#[cfg(test)]
mod tests;
