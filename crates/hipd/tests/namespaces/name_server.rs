//! A name server that misbehaves on request. It shares no code with hipd's DNS library.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, TcpListener, UdpSocket};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::Duration;

use hip_testkit::lab::Host;

pub(crate) const A: u16 = 1;
pub(crate) const HIP: u16 = 55;
const HEADER_LEN: usize = 12;
const FORMERR: u8 = 1;
const SERVFAIL: u8 = 2;
const TRUNCATED: u8 = 2;
const POLL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Fault {
    #[default]
    None,
    AnswersAfter(Duration),
    Fails,
    IgnoresHipQueries,
    IgnoresEdns,
    RejectsEdns,
    RejectsEdnsWithBareHeader,
    /// These three answer in full over TCP.
    CutsAfterHeader,
    CutsAfterQuestion,
    CutsInsideRecord,
}

#[derive(Default)]
struct Zone {
    fault: Fault,
    records: Vec<(String, u16, u32, Vec<u8>)>,
    asked: Vec<(String, u16, IpAddr)>,
}

pub(crate) struct NameServer(Arc<Mutex<Zone>>);

impl NameServer {
    /// Its threads end soon after it is dropped.
    pub(crate) fn start(host: &Host, address: &str) -> Self {
        let bind = || (UdpSocket::bind((address, 53)), TcpListener::bind((address, 53)));
        let ((udp, tcp), zone) = (host.enter(bind), Arc::default());
        let [for_udp, for_tcp] = [(); 2].map(|()| Arc::downgrade(&zone));
        thread::spawn(move || serve_udp(udp.unwrap(), for_udp));
        thread::spawn(move || serve_tcp(tcp.unwrap(), for_tcp));
        Self(zone)
    }

    pub(crate) fn set_fault(&self, fault: Fault) {
        self.0.lock().unwrap().fault = fault;
    }

    pub(crate) fn add_address(&self, name: &str, ttl: u32, address: &str) {
        let data = address.parse::<Ipv4Addr>().unwrap().octets().into();
        self.0.lock().unwrap().records.push((name.into(), A, ttl, data));
    }

    pub(crate) fn remove(&self, name: &str) {
        self.0.lock().unwrap().records.retain(|record| record.0 != name);
    }

    /// The HIP record of `host`, which must have a config file.
    pub(crate) fn add_host(&self, name: &str, ttl: u32, host: &Host, options: &str) {
        let line = host.ctl(&format!("dns-record {name} --generic {options}")).success();
        let digits: String = line.split_once("\\#").unwrap().1.split_whitespace().skip(1).collect();
        self.0.lock().unwrap().records.push((name.into(), HIP, ttl, hex::decode(digits).unwrap()));
    }

    /// The source of each query so far for a name that ends so.
    pub(crate) fn askers(&self, suffix: &str, kind: u16) -> Vec<IpAddr> {
        let zone = self.0.lock().unwrap();
        let asked = zone.asked.iter().filter(|asked| asked.0.ends_with(suffix) && asked.1 == kind);
        asked.map(|asked| asked.2).collect()
    }
}

fn serve_udp(socket: UdpSocket, zone: Weak<Mutex<Zone>>) {
    socket.set_read_timeout(Some(POLL)).unwrap();
    let (socket, mut query) = (Arc::new(socket), [0; 512]);
    while let Some(zone) = zone.upgrade() {
        let Ok((len, client)) = socket.recv_from(&mut query) else { continue };
        let mut zone = zone.lock().unwrap();
        let Some(reply) = zone.reply(&query[..len], client.ip(), true) else { continue };
        let delay =
            if let Fault::AnswersAfter(delay) = zone.fault { delay } else { Duration::ZERO };
        let socket = socket.clone();
        thread::spawn(move || {
            thread::sleep(delay);
            socket.send_to(&reply, client).ok();
        });
    }
}

fn serve_tcp(listener: TcpListener, zone: Weak<Mutex<Zone>>) {
    listener.set_nonblocking(true).unwrap();
    while let Some(zone) = zone.upgrade() {
        let Ok((mut stream, client)) = listener.accept() else {
            thread::sleep(POLL);
            continue;
        };
        let mut exchange = || {
            let mut len = [0; 2];
            stream.read_exact(&mut len).ok()?;
            let mut query = vec![0; u16::from_be_bytes(len).into()];
            stream.read_exact(&mut query).ok()?;
            let reply = zone.lock().unwrap().reply(&query, client.ip(), false)?;
            stream.write_all(&[&(reply.len() as u16).to_be_bytes(), &reply[..]].concat()).ok()
        };
        exchange();
    }
}

impl Zone {
    fn reply(&mut self, query: &[u8], client: IpAddr, is_udp: bool) -> Option<Vec<u8>> {
        let (mut labels, mut at) = (Vec::new(), HEADER_LEN);
        while let len @ 1.. = usize::from(query[at]) {
            labels.push(String::from_utf8_lossy(&query[at + 1..][..len]).to_lowercase());
            at += 1 + len;
        }
        let (name, kind) = (labels.join("."), u16::from_be_bytes([query[at + 1], query[at + 2]]));
        let (question_end, has_edns) = (at + 5, query[11] > 0);
        self.asked.push((name.clone(), kind, client.to_canonical()));

        let header = [query[0], query[1], 0x81, 0x80, 0, 1, 0, 0, 0, 0, 0, 0];
        let mut reply = [&header, &query[HEADER_LEN..question_end]].concat();
        for (.., ttl, data) in self.records.iter().filter(|one| one.0 == name && one.1 == kind) {
            reply[7] += 1;
            reply.extend([0xc00c, kind, 1].map(u16::to_be_bytes).concat());
            reply.extend(
                [&ttl.to_be_bytes()[..], &(data.len() as u16).to_be_bytes(), data].concat(),
            );
        }
        let (len, flags, code) = match self.fault {
            Fault::IgnoresHipQueries if kind == HIP => return None,
            Fault::IgnoresEdns if has_edns => return None,
            Fault::Fails => (question_end, 0, SERVFAIL),
            Fault::RejectsEdns if has_edns => (question_end, 0, FORMERR),
            Fault::RejectsEdnsWithBareHeader if has_edns => (HEADER_LEN, 0, FORMERR),
            Fault::CutsAfterHeader if is_udp => (HEADER_LEN, TRUNCATED, 0),
            Fault::CutsAfterQuestion if is_udp => (question_end, TRUNCATED, 0),
            Fault::CutsInsideRecord if is_udp => (question_end.max(reply.len() - 2), TRUNCATED, 0),
            _ => (reply.len(), 0, 0),
        };
        reply.truncate(len);
        (reply[2], reply[3]) = (reply[2] | flags, reply[3] | code);
        reply[5] *= u8::from(len > HEADER_LEN);
        reply[7] *= u8::from(len > question_end);
        Some(reply)
    }
}
