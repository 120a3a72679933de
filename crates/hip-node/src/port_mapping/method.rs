//! The three protocols behind one interface.

use std::net::{IpAddr, SocketAddrV4};
use std::num::NonZeroU16;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use crab_nat::InternetProtocol::Udp;
use crab_nat::{PortMappingOptions, PortMappingType, TimeoutConfig, natpmp, pcp};

use super::request::{Grant, LIFETIME_SECONDS, Request};
use super::upnp;

/// The gateway is one hop away, and the next protocol is waiting.
const TIMEOUTS: Option<TimeoutConfig> = Some(TimeoutConfig {
    initial_timeout: Duration::from_millis(350),
    max_retries: 1,
    max_retry_timeout: None,
});

pub(super) enum Method {
    Pcp,
    NatPmp,
    /// With the service that has worked, if any.
    Upnp(Option<upnp::Service>),
}

impl Method {
    /// Best first.
    pub(super) const ALL: [Self; 3] = [Self::Pcp, Self::NatPmp, Self::Upnp(None)];

    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Pcp => "PCP",
            Self::NatPmp => "NAT-PMP",
            Self::Upnp(_) => "UPnP",
        }
    }

    /// Makes the mapping, or renews it.
    pub(super) async fn map(&mut self, request: Request) -> Result<Grant> {
        let Request { gateway, internal_port, external_port, nonce } = request;
        let options = PortMappingOptions {
            external_port: NonZeroU16::new(external_port),
            lifetime_seconds: Some(LIFETIME_SECONDS),
            timeout_config: TIMEOUTS,
        };
        let server = gateway.address.into();
        let (address, mapping) = match self {
            Self::Pcp => {
                let base =
                    pcp::BaseMapRequest::new(server, gateway.local.into(), Udp, internal_port);
                let mapping = match pcp::port_mapping(base, Some(nonce), None, options).await {
                    Err(pcp::Failure::Timeout | pcp::Failure::Socket(_)) => bail!("no answer"),
                    outcome => outcome?,
                };
                match mapping.mapping_type() {
                    PortMappingType::Pcp { external_ip: IpAddr::V4(address), .. } => {
                        (address, mapping)
                    }
                    _ => bail!("its address is not IPv4"),
                }
            }
            Self::NatPmp => {
                let address = match natpmp::external_address(server, TIMEOUTS).await {
                    Err(natpmp::Failure::Timeout | natpmp::Failure::Socket(_)) => {
                        bail!("no answer")
                    }
                    outcome => outcome?,
                };
                (address, natpmp::port_mapping(server, Udp, internal_port, options).await?)
            }
            Self::Upnp(Some(service)) => return service.map(request).await,
            Self::Upnp(found) => {
                let (service, grant) = upnp::find_and_map(request).await?;
                *found = Some(service);
                return Ok(grant);
            }
        };
        ensure!(!address.is_unspecified(), "it has no address outside");
        let external = SocketAddrV4::new(address, mapping.external_port().get());
        Ok(Grant::new(external, mapping.lifetime()))
    }

    pub(super) async fn unmap(&self, request: Request) -> Result<()> {
        let Request { gateway, internal_port, external_port, nonce } = request;
        let server = gateway.address.into();
        match self {
            Self::Pcp => {
                let range = pcp::DropMappingRange::Single { internal_port, protocol: Udp };
                pcp::try_drop_mapping(server, gateway.local.into(), nonce, range, TIMEOUTS).await?
            }
            Self::NatPmp => {
                natpmp::try_drop_mapping(server, Udp, Some(internal_port), TIMEOUTS).await?
            }
            Self::Upnp(Some(service)) => service.unmap(external_port).await?,
            Self::Upnp(None) => {}
        }
        Ok(())
    }
}

// Other systems have only one loopback address.
#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::net::Ipv4Addr;

    use tokio::net::UdpSocket;

    use super::*;
    use crate::port_mapping::gateway::Gateway;

    /// Asks a server that grants whatever is asked, and flips these bits of the nonce (RFC 6887 §11.1).
    async fn map_by_pcp(flipped: u8) -> Result<Grant> {
        // The port is fixed, so each process takes an address of its own.
        let address = Ipv4Addr::from_bits(0x7f80_0000 | std::process::id());
        let server = UdpSocket::bind((address, crab_nat::GATEWAY_PORT)).await.unwrap();
        let serve = async {
            let mut message = [0; 60];
            loop {
                let (_, client) = server.recv_from(&mut message).await.unwrap();
                message[1] |= 0x80;
                message[8..24].fill(0);
                message[35] ^= flipped;
                let external = Ipv4Addr::new(203, 0, 113, 7).to_ipv6_mapped();
                message[44..].copy_from_slice(&external.octets());
                server.send_to(&message, client).await.unwrap();
            }
        };
        let gateway = Gateway { address, local: Ipv4Addr::LOCALHOST };
        let internal_port = NonZeroU16::new(10500).unwrap();
        let request = Request { gateway, internal_port, external_port: 50000, nonce: [1, 2, 3] };
        let mut method = Method::Pcp;
        tokio::select! {
            biased;
            outcome = method.map(request) => outcome,
            never = serve => never,
        }
    }

    #[tokio::test]
    async fn a_pcp_answer_counts_only_with_our_nonce() {
        assert_eq!(map_by_pcp(0).await.unwrap().external.to_string(), "203.0.113.7:50000");
        let refusal = map_by_pcp(1).await.err().unwrap();
        assert!(matches!(refusal.downcast_ref(), Some(pcp::Failure::Nonce)), "{refusal}");
    }
}
