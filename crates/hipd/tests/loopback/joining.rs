//! Embedded nodes in the network of a real hub.

use std::io::ErrorKind;
use std::time::Duration;

use hip_node::{Builder, Node, TcpStream};
use hip_testkit::lab::{Host, TIMEOUT};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// A node at this host's address.
fn node_at(host: &Host) -> Builder {
    Node::builder().address(host.loopback.unwrap().ip())
}

async fn stream(from: &Node, to: &Node, name: &str) -> [TcpStream; 2] {
    let listener = to.listen(0).unwrap();
    let mut near = from.connect(name, listener.port()).await.unwrap();
    let (mut far, caller) = listener.accept().await.unwrap();
    near.write_u8(7).await.unwrap();
    assert_eq!((far.read_u8().await.unwrap(), caller.hit), (7, from.hit()));
    [near, far]
}

/// Waits until the news of a member has reached `node`. Nothing listens at the port.
async fn wait_for_error(node: &Node, name: &str, kind: ErrorKind) {
    while node.connect(name, 9).await.unwrap_err().kind() != kind {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

#[test]
fn nodes_join_call_members_by_name_and_lose_a_removed_one_at_once() {
    let [a, b, mut hub] = ["a", "b", "hub"].map(Host::on_loopback);
    hub.start("relay_ports = '10600-10607'");
    hub.ctl(&format!("network create home {} --name hub", hub.loopback.unwrap())).success();
    let token = hub.ctl("invite --name board --uses 2").success();
    let test = async {
        let lasting = node_at(&a).identity_file(a.path("identity.pem"));
        let board = lasting.clone().start().await.unwrap();
        let cut = board.join(&token[..token.len() / 2], None).await.unwrap_err();
        assert!(cut.to_string().contains("token"), "{cut}");
        assert_eq!(board.join(&token, None).await.unwrap(), "board");
        board.close().await;

        let laptop = node_at(&b).start().await.unwrap();
        assert_eq!(laptop.join(&token, Some("laptop")).await.unwrap(), "laptop");
        let late = node_at(&b).start().await.unwrap().join(&token, None).await.unwrap_err();
        assert!(late.to_string().contains("used up"), "{late}");
        let board = lasting.start().await.unwrap();
        assert_eq!(board.join(&token, None).await.unwrap(), "board");

        wait_for_error(&board, "laptop", ErrorKind::ConnectionRefused).await;
        let outward = stream(&laptop, &board, "board").await;
        let inward = stream(&board, &laptop, "laptop.home").await;
        hub.ctl("member remove laptop").success();
        for mut end in outward.into_iter().chain(inward) {
            let kind = end.read_u8().await.unwrap_err().kind();
            assert!(matches!(kind, ErrorKind::ConnectionAborted | ErrorKind::ConnectionReset));
        }
        wait_for_error(&board, "laptop", ErrorKind::NotFound).await;
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(TIMEOUT, test).await.expect("it is stuck") });
}
