use hip_control::protocol::Host;
use hip_tunnel::Counters;
use hip_wire::{Event, Network as _};

use super::*;
use crate::platform::{Datagram, Input, TunnelChange};

/// A host's addresses, each of which has a default route.
#[derive(Clone, Default)]
struct Addresses(Vec<IpAddr>);

impl hip_wire::Network for Addresses {
    fn addresses(&self) -> Vec<IpAddr> {
        self.0.clone()
    }

    fn sources(&self, remote: SocketAddr) -> Vec<Source> {
        let usable = self.0.iter().filter(|own| own.is_ipv4() == remote.is_ipv4());
        usable.map(|&own| Source::new(own, 0)).collect()
    }

    fn first_hop_mtu(&self, _: IpAddr, _: SocketAddr) -> Option<u16> {
        Some(1500)
    }
}

/// Records what it is told about NAT64.
#[derive(Default)]
struct Recorder {
    addresses: Addresses,
    prefix: Option<Nat64Prefix>,
    /// The address on whose link it hears the routers.
    listens_at: Option<Ipv6Addr>,
}

impl Network for Recorder {
    type Snapshot = Addresses;
    type Prepared = ();

    fn scan(&mut self, _: &Config) -> io::Result<Addresses> {
        Ok(self.addresses.clone())
    }

    fn set_nat64_prefix(&mut self, prefix: Option<Nat64Prefix>) {
        self.prefix = prefix;
    }

    fn solicit_routers(&mut self, source: Option<Ipv6Addr>) {
        self.listens_at = source;
    }

    async fn receive(&mut self, _: Option<Instant>) -> Option<Input> {
        None
    }

    fn try_receive(&mut self) -> Option<Datagram> {
        None
    }

    async fn sync(&mut self) -> (Counters, Vec<Input>) {
        Default::default()
    }

    fn prepare(&mut self, _: &mut Config) -> anyhow::Result<()> {
        Ok(())
    }

    fn bypass_tunnel(_: &socket2::Socket) -> io::Result<()> {
        Ok(())
    }

    fn handle_event(&mut self, _: Event, _: bool) {}
    fn change(&mut self, _: TunnelChange) {}
    fn flush(&mut self) {}
    fn commit(&mut self, (): ()) {}
    fn describe(&self, _: &mut Host) {}
}

/// Returns our source towards an IPv4 host after the move.
fn move_to(nat64: &mut Nat64, network: &mut Recorder, addresses: &[&str]) -> Option<String> {
    network.addresses.0 = addresses.iter().map(|text| text.parse().unwrap()).collect();
    let snapshot = nat64.scan(network, &Config::default()).unwrap();
    Some(snapshot.sources(([203, 0, 113, 2], UDP_PORT).into()).first()?.address.to_string())
}

#[test]
fn the_prefix_outlasts_a_change_of_link_and_not_one_of_network() {
    // It is never run, so no name server is asked.
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let _context = runtime.enter();
    let bypass = Bypass { mark_socket: Recorder::bypass_tunnel, routed_name_servers: Vec::new };
    let (nat64, network) = (&mut Nat64::new(bypass), &mut Recorder::default());
    let advertisement = "86000000400007080000000000000000260207080064ff9b0000000000000000";
    let [wired, wireless, elsewhere] = ["2001:db8:1::2", "2001:db8:1::3", "2001:db8:2::2"];

    assert_eq!(move_to(nat64, network, &[wired]), None);
    nat64.handle_advertisement(&hex::decode(advertisement).unwrap());
    assert_eq!(move_to(nat64, network, &[wired]).unwrap(), wired);

    // A link-local IPv4 address leads nowhere.
    assert_eq!(move_to(nat64, network, &[wireless, "169.254.0.2"]).unwrap(), wireless);
    assert!(nat64.deadline().unwrap() <= now(), "the new link's routers are asked at once");
    assert!(!nat64.poll(network));
    assert_eq!(network.listens_at, wireless.parse().ok());
    assert_eq!(network.prefix.unwrap().to_string(), "64:ff9b::/96");

    assert_eq!(move_to(nat64, network, &[elsewhere]), None);
    assert_eq!((network.prefix, network.listens_at), (None, None));
    nat64.poll(network);
    assert_eq!(network.listens_at, elsewhere.parse().ok());

    assert_eq!(move_to(nat64, network, &[elsewhere, "192.0.2.7"]).unwrap(), "192.0.2.7");
    assert_eq!((network.listens_at, nat64.deadline()), (None, None));
}

#[test]
fn an_advertised_prefix_is_kept_until_it_is_withdrawn() {
    let [first, second] = ["64:ff9b::", "2001:db8::"]
        .map(|text| Nat64Prefix::new(text.parse().unwrap(), 96).unwrap());
    let (now, [none, short, long]) = (Instant::ZERO, [0, 8, 80].map(Duration::from_secs));
    let held = choose(None, &[(second, none), (first, short)], now);
    assert_eq!(held, Some((first, now + short)));
    assert_eq!(choose(held, &[(second, long)], now), held);
    assert_eq!(choose(held, &[(second, long), (first, long)], now), Some((first, now + long)));
    assert_eq!(choose(held, &[(first, none), (second, long)], now), Some((second, now + long)));
    assert_eq!(choose(held, &[(first, none)], now), None);
}
