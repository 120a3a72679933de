//! A server and its clients, as their operators see them.

use hip_testkit::lab::{Host, wait_for};

fn registration(client: &Host, hub: &Host) -> serde_json::Value {
    client.status_of(hub)["registration"].clone()
}

#[test]
fn a_refusal_has_its_remedy_and_a_reload_on_the_server_is_enough() {
    let (mut client, mut hub) = (Host::on_loopback("a"), Host::on_loopback("hub"));
    let admitted = client.as_peer(&[]);
    hub.start(&format!("serve = 'rendezvous'\n{admitted}"));
    client.start(&hub.as_peer(&[]));
    client.ctl("peer set hub --register relay").success();
    wait_for("the refusal", || registration(&client, &hub)["refusal"].is_string());
    assert!(client.ctl("doctor").stdout.contains("add \"relay\" to `serve` on the server"));

    hub.configure(&format!("serve = 'relay'\nrelay_ports = '10600-10603'\n{admitted}"));
    hub.ctl("reload").success();
    wait_for("the registration", || registration(&client, &hub)["registered"] == true);
    let granted = registration(&client, &hub);
    assert_eq!(granted["reflexive"], client.loopback.unwrap().to_string());
    assert_eq!(granted["relayed"], format!("{}:10600", hub.loopback.unwrap().ip()));
    assert_eq!(hub.status_of(&client)["is_client"], true);
    assert!(client.status_of(&hub)["last_error"].is_null());

    client.ctl("peer set hub --register off").success();
    wait_for("the cancellation", || hub.json("status")["clients"] == 0);
    assert!(!client.sh("cat hipd.toml").contains("register"));
}

#[test]
fn either_of_two_servers_leads_to_a_peer() {
    let [mut a, mut b, mut first, mut second] =
        ["a", "b", "first", "second"].map(Host::on_loopback);
    for hub in [&mut first, &mut second] {
        hub.start("serve = 'rendezvous'\naccept = 'any'");
    }
    let hubs =
        |keys: &str| format!("{}{keys}\n{}{keys}\n", first.as_peer(&[]), second.as_peer(&[]));
    b.start(&format!("accept = 'any'\n{}", hubs("register = 'rendezvous'")));
    a.start(&hubs(""));
    a.ctl(&format!("peer add b {} --via first,second", b.hit)).success();
    wait_for("both registrations", || b.metric("hipd_registered") == 2);
    first.kill();
    a.ctl("connect b").success();
    assert_eq!(a.status_of(&b)["remote"], b.loopback.unwrap().to_string());
    a.ctl("peer remove second").fails_with("first run `hipctl peer set b --via first`");
    a.ctl("peer set second --name spare").success();
    a.ctl("close b").success();
    a.ctl("connect b").success();
}

#[test]
fn a_server_shows_its_clients_and_has_each_series_that_the_example_alerts_name() {
    let [mut board, mut guest, mut hub] = ["board", "guest", "hub"].map(Host::on_loopback);
    let settings = "serve = 'relay'\nrelay_ports = '10600-10603'\naccept = 'any'";
    hub.start(&format!("{settings}\n{}", board.as_peer(&[])));
    for client in [&mut board, &mut guest] {
        client.start(&format!("{}register = 'relay'", hub.as_peer(&[])));
        wait_for("the registration", || registration(client, &hub)["registered"] == true);
        let [own, at_hub] =
            [registration(client, &hub), hub.status_of(client)["client_registration"].clone()];
        for field in ["service", "registered", "reflexive", "relayed"] {
            assert_eq!(own[field], at_hub[field]);
        }
    }

    let metrics = hub.ctl("metrics").success() + &board.ctl("metrics").success();
    assert!(!metrics.contains(&guest.hit.to_string()));
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../packaging/prometheus/hipd.rules.yml");
    let rules = std::fs::read_to_string(path).unwrap();
    let words = rules.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let names: Vec<&str> = words.filter(|word| word.starts_with("hipd_")).collect();
    assert!(names.contains(&"hipd_peer_offline"));
    for name in names {
        assert!(metrics.contains(&format!("\n{name}{{peer=")), "{name}");
    }
}
