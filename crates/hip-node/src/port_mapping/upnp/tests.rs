use std::num::NonZeroU16;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::*;
use crate::port_mapping::gateway::Gateway;

const GATEWAY: Ipv4Addr = Ipv4Addr::new(192, 168, 1, 1);

#[test]
fn no_address_leads_away_from_the_gateway() {
    assert_eq!(
        on_gateway("http://192.168.1.1/a?b#c", GATEWAY).unwrap(),
        "http://192.168.1.1:80/a?b"
    );
    for url in [
        "http://192.168.1.2/",
        "http://192.168.1.1.example.org/",
        "http://192.168.1.1@192.168.1.2/",
        "http://192.168.1.1:80\\@192.168.1.2/",
        "http://192.168.1.1:99999/",
        "http://192.168.1.1/\r\nHost: other",
        "https://192.168.1.1/",
        "//192.168.1.1/",
    ] {
        assert!(on_gateway(url, GATEWAY).is_err(), "{url}");
    }
}

#[test]
fn a_control_address_is_relative_to_the_description_or_to_its_base() {
    let url = |base: &str, control: &str| {
        let xml = format!(
            "<root>{base}<service><serviceType>other</serviceType><controlURL>/no</controlURL></service>
             <service><controlURL> {control} </controlURL><serviceType>{}</serviceType></service></root>",
            SERVICE_TYPES[2]
        );
        let mut found = services(&Elements::parse(&xml), "http://192.168.1.1:5000/x/root", GATEWAY);
        assert_eq!(found.len(), 1);
        found.remove(0).ok().map(|service| service.url)
    };
    assert_eq!(url("", "ppp?a&amp;b").unwrap(), "http://192.168.1.1:5000/x/ppp?a&b");
    assert_eq!(
        url("<URLBase>http://192.168.1.1:81</URLBase>", "/c").unwrap(),
        "http://192.168.1.1:81/c"
    );
    assert_eq!(url("<URLBase>http://192.168.1.2</URLBase>", "/c"), None);
    assert_eq!(url("", "//192.168.1.2/c"), None);
}

/// Maps the port 10500 at a server that gives these answers in turn. Also returns the requests.
async fn map_with(answers: &[(&str, &str)]) -> (Result<Grant>, Vec<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let mut requests = Vec::new();
    let serve = async {
        for (status, body) in answers {
            let (mut stream, mut request) = (listener.accept().await.unwrap().0, Vec::new());
            while !request.ends_with(b"</s:Envelope>\r\n") {
                assert_ne!(stream.read_buf(&mut request).await.unwrap(), 0);
            }
            requests.push(String::from_utf8(request).unwrap());
            stream.write_all(format!("HTTP/1.1 {status}\r\n\r\n{body}").as_bytes()).await.ok();
        }
    };
    let gateway = Gateway { address: Ipv4Addr::LOCALHOST, local: Ipv4Addr::LOCALHOST };
    let internal_port = NonZeroU16::new(10500).unwrap();
    let request = Request { gateway, internal_port, external_port: 50000, nonce: [0; 3] };
    let service = Service { kind: SERVICE_TYPES[1], url };
    (tokio::join!(service.map(request), serve).0, requests)
}

#[tokio::test]
async fn a_taken_port_and_a_gateway_without_leases_are_worked_round() {
    let (grant, requests) = map_with(&[
        ("200 OK", "<NewExternalIPAddress>203.0.113.7</NewExternalIPAddress>"),
        ("500 Error", "<errorCode>725</errorCode>"),
        ("500 Error", "<errorCode>718</errorCode>"),
        ("200 OK", ""),
    ])
    .await;
    assert_eq!(grant.unwrap().external.to_string(), "203.0.113.7:50001");
    assert!(requests[3].contains("Port>50001<") && requests[3].contains("Duration>0<"));
}

#[tokio::test]
async fn a_redirect_is_not_followed_and_a_long_answer_is_not_read() {
    let failure = async |answer| map_with(&[answer]).await.0.err().unwrap().to_string();
    assert_eq!(failure(("307 Moved\r\nLocation: /other", "")).await, "it answers 307");
    let long = "<a>".repeat(30_000);
    assert!(failure(("200 OK", &long)).await.contains("limit"));
}
