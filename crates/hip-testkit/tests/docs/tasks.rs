//! Each test builds the network that a page assumes, and follows the page.

use hip_testkit::lab::wait_for;
use hip_testkit::lab::without_udp::pass_only_https;

use crate::network::Network;
use crate::page::{Page, Step};
use crate::{files, root};

/// A laptop behind a NAT, and a server with a public address. Neither runs hipd yet.
fn laptop_and_server() -> Network {
    let mut net = Network::new();
    net.add_nat("cafe", "203.0.113.101", "192.168.1.1");
    net.add("laptop", "192.168.1.2", "cafe");
    net.add("server", "203.0.113.10", "www").start_sshd();
    net
}

/// The two hosts as the first tutorial leaves them.
fn connected_laptop_and_server() -> Network {
    let mut net = laptop_and_server();
    for name in ["laptop", "server"] {
        net[name].start_hipd();
        net.sh(name, "hipctl id");
    }
    net.sh("server", "sudo hipctl peer add laptop LAPTOP_HIT");
    net.sh("laptop", "sudo hipctl peer add server SERVER_HIT 203.0.113.10");
    net
}

/// A laptop and a board behind two NATs, after the tutorial that connects them through a hub.
fn laptop_board_and_hub() -> Network {
    let mut net = Network::new();
    net.add_nat("cafe", "203.0.113.101", "192.168.1.1");
    net.add_nat("home", "203.0.113.102", "192.168.7.1");
    net.add("hub", "203.0.113.2", "www");
    net.add("laptop", "192.168.1.2", "cafe").start_hipd();
    net.add("board", "192.168.7.2", "home").start_sshd();
    net["board"].start_hipd();
    let mut page = Page::open("docs/getting-started/behind-nat.md");
    page.run_until("5. See the path", &mut net);
    // The search for a direct path runs only under traffic.
    let ping = net.with_hits("ping -i 0.2 -w 60 BOARD_HIT");
    net["laptop"].start(&ping).wait_for_output("bytes from");
    page.run(&mut net);
    net["laptop"].stop();
    net
}

/// The same three hosts, as members of the network `home`.
fn laptop_and_board_as_members() -> Network {
    let mut net = Network::new();
    net.add_nat("cafe", "203.0.113.101", "192.168.1.1");
    net.add_nat("home", "203.0.113.102", "192.168.7.1");
    net.add("hub", "203.0.113.2", "www").start_hipd();
    net.sh("hub", "sudo hipctl network create home 203.0.113.2");
    for (name, address, site) in
        [("laptop", "192.168.1.2", "cafe"), ("board", "192.168.7.2", "home")]
    {
        net.add(name, address, site).start_hipd();
        let token = net.sh("hub", "sudo hipctl invite");
        net.sh(name, &format!("sudo hipctl join {}", token.trim()));
    }
    net
}

#[test]
fn every_page_with_commands_has_a_test() {
    let mut pages = files(&root().join("docs/getting-started"));
    pages.push(root().join("README.md"));
    let tutorials = pages.len();
    pages.extend(files(&root().join("docs/how-to")));
    for (number, page) in pages.iter().enumerate() {
        let path = page.strip_prefix(root()).unwrap().to_str().unwrap();
        let must_run = |step: &Step| match step {
            Step::Heading(_) => false,
            Step::Unchecked => number < tutorials,
            Step::Command { .. } | Step::Settings { .. } => true,
        };
        let has_test = include_str!("tasks.rs").contains(&format!("Page::open(\"{path}\")"));
        assert!(has_test || !Page::open(path).0.iter().any(must_run), "{path}");
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn the_readme() {
    let mut net = laptop_and_server();
    net["laptop"].uninstall();
    net.add("hub", "203.0.113.2", "www").start_hipd();
    net.add("board", "192.168.1.3", "cafe").start_hipd();
    Page::open("README.md").run(&mut net);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn make_and_run_a_network() {
    let mut net = Network::new();
    net.add_nat("cafe", "203.0.113.101", "192.168.1.1");
    net.add_nat("home", "203.0.113.102", "192.168.7.1");
    net.add("hub", "203.0.113.2", "www").uninstall();
    net.add("laptop", "192.168.1.2", "cafe").start_hipd();
    net.add("board", "192.168.7.2", "home").start_sshd();
    net["board"].start_hipd();
    let mut page = Page::open("docs/getting-started/network.md");
    page.run_until("4. Connect", &mut net);
    wait_for("the news", || net["laptop"].sh("hipctl hosts").contains("board.hip"));
    page.run(&mut net);

    net.add("carol", "192.168.1.3", "cafe").start_hipd();
    net.add("spare", "203.0.113.3", "www").start_hipd();
    net.add("sensor", "192.168.7.3", "home").sh("sudo mkdir /etc/hipd");
    let mut page = Page::open("docs/how-to/run-a-network.md");
    page.run_until("Add a second hub", &mut net);
    net["sensor"].start_hipd();
    wait_for("the sensor", || net["laptop"].sh("hipctl member list").contains("sensor"));
    page.run(&mut net);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn connect_without_udp() {
    let mut net = Network::new();
    net.add("hub", "203.0.113.2", "www").start_hipd();
    net.sh("hub", "sudo hipctl network create home 203.0.113.2");
    net.add_nat("factory", "203.0.113.102", "192.168.7.1");
    pass_only_https(&net["factory"].host);
    net.add("sensor", "192.168.7.2", "factory").start_hipd();
    net.add_nat("office", "203.0.113.101", "192.168.1.1");
    net["office"].host.sysctl("ipv4/ip_forward", "0");
    net["office"].write("proxy.conf", "Port 3128\nConnectPort 443\nBasicAuth user sesame\n");
    net["office"].start("tinyproxy -d -c proxy.conf").wait_for_output("Accepting connections");
    net.add("kiosk", "192.168.1.2", "office").sh("sudo mkdir /etc/hipd");
    net["kiosk"].start_hipd();

    let text = include_str!("../../../../docs/how-to/connect-without-udp.md");
    let location = text.split("```").find_map(|block| block.strip_prefix("nginx")).unwrap();
    let web = net.add("web", "203.0.113.3", "www");
    web.sh("sudo mkdir /etc/hipd; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
         -nodes -subj /CN=web -keyout tls.key -out tls.pem");
    let tls = "listen 443 ssl; ssl_certificate tls.pem; ssl_certificate_key tls.key;";
    web.start_web_server(80, &format!("{tls}{location}"));
    Page::open("docs/how-to/connect-without-udp.md").run(&mut net);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn connect_two_hosts() {
    let mut net = laptop_and_server();
    net["laptop"].uninstall();
    let mut page = Page::open("docs/getting-started/two-hosts.md");
    page.run_until("5. Change networks", &mut net);
    net.sh("laptop", "sudo ip address del 192.168.1.2/24 dev eth0");
    net.sh("laptop", "sudo ip address add 192.168.1.3/24 dev eth0");
    net.sh("laptop", "sudo ip route add default via 192.168.1.1");
    page.run(&mut net);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn reach_a_device_on_a_lan() {
    let with_camera = |mut net: Network| {
        let camera = net.add("camera", "192.168.7.20", "home");
        camera.start_web_server(80, r"return 200 'camera ready\n';");
        net
    };
    let mut page = Page::open("docs/how-to/reach-a-lan-device.md");
    page.run_until("With hand-written peers", &mut with_camera(laptop_and_board_as_members()));
    let mut net = with_camera(laptop_board_and_hub());
    page.run(&mut net);
    assert_eq!(net.sh("laptop", "ssh BOARD_HIT hostname"), "board\n");
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn admit_someone_to_one_port() {
    let mut net = connected_laptop_and_server();
    net["server"].start_web_server(8080, r"return 200 'dashboard ready\n';");
    net.add("carol", "192.168.1.3", "cafe").start_hipd();
    Page::open("docs/how-to/admit-to-one-port.md").run(&mut net);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn retire_a_stolen_board() {
    let mut net = laptop_board_and_hub();
    net.add("spare", "192.168.7.3", "home").start_hipd();
    let mut page = Page::open("docs/how-to/retire-a-stolen-board.md");
    page.run_until("3. Put a new board in its place", &mut net);
    assert_ne!(net["board"].run(&net.with_hits("ping -c1 -W1 LAPTOP_HIT")).code, Some(0));
    page.run(&mut net);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn watch_a_fleet() {
    let mut net = Network::new();
    net.add_nat("home", "203.0.113.102", "192.168.7.1");
    net.add("board", "192.168.7.2", "home").start_hipd();
    let settings =
        "identity = 'identity.pem'\nsocket = 'hipd.sock'\ninterface = false\nserve = 'relay'";
    net.add("hub", "203.0.113.2", "www").write("hipd.toml", settings);
    net["hub"].start("hipd --config hipd.toml").wait_for_output("ready");
    net.sh("hub", "hipctl --config hipd.toml id");
    net.sh("board", "hipctl id");
    net.sh("hub", "hipctl --config hipd.toml peer add board BOARD_HIT");
    net.sh("board", "sudo hipctl peer add hub HUB_HIT 203.0.113.2 --register relay");
    let mut page = Page::open("docs/how-to/watch-a-fleet.md");
    page.run_until("Look into an alert", &mut net);
    net["board"].stop();
    page.run(&mut net);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn replace_a_hub() {
    let mut net = laptop_board_and_hub();
    net.add("hub2", "203.0.113.3", "www");
    net.add("spare", "203.0.113.4", "www").start_sshd();
    let mut page = Page::open("docs/how-to/replace-a-hub.md");
    page.run_until("3. Remove the old hub", &mut net);
    net["hub"].stop();
    page.run_until("Move a hub and keep its key", &mut net);
    net["hub2"].stop();
    page.run(&mut net);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn use_an_exit_gateway() {
    let with_website = |net: Network| {
        net["www"].start_web_server(80, r"return 200 '$remote_addr\n';");
        net
    };
    let mut page = Page::open("docs/how-to/use-an-exit-gateway.md");
    page.run_until("With hand-written peers", &mut with_website(laptop_and_board_as_members()));
    let mut net = with_website(connected_laptop_and_server());
    page.run_until("If hipd stops", &mut net);
    net["laptop"].stop();
    page.run_until("Stop using the gateway", &mut net);
    net["laptop"].start_hipd();
    page.run(&mut net);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn run_beside_other_software() {
    let mut net = connected_laptop_and_server();
    net["www"].start_web_server(80, r"return 200 '$remote_addr\n';");
    net["server"].add_settings("/etc/hipd/hipd.toml", "[gateway]\npool = '10.139.0.0/24'\n");
    net.sh("server", "sudo hipctl peer set laptop --allow 'any to internet,tcp/22'");
    net.sh("laptop", "sudo hipctl peer set server --routes 0.0.0.0/0");
    let fetch = |net: &Network| net["laptop"].run("curl -sm1 http://www.example.org").stdout;
    let mut page = Page::open("docs/how-to/run-beside-other-software.md");

    // Docker sets this policy when it starts.
    net.sh("server", "sudo iptables -P FORWARD DROP");
    page.run_until("ufw", &mut net);
    wait_for("the gateway", || fetch(&net) == "203.0.113.10\n");

    net.sh("server", "sudo iptables -F FORWARD; sudo ufw --force enable");
    page.run_until("Another VPN", &mut net);
    net.sh("laptop", "sudo hipctl close server; ssh SERVER_HIT true");
    wait_for("the gateway", || fetch(&net) == "203.0.113.10\n");

    page.run(&mut net);
    // The block stays until hipd has heard of the new rule.
    wait_for("the way round the tunnel", || fetch(&net) == "203.0.113.101\n");
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn run_without_root() {
    let mut net = laptop_and_server();
    net["server"].start_hipd();
    net.sh("server", "hipctl id");
    net["server"].start_web_server(80, r"return 200 'hello from the server\n';");
    let runner = net.add("runner", "192.168.1.3", "cafe");
    runner.start_web_server(8080, r"return 200 'hello from the runner\n';");
    runner.start_sshd();
    Page::open("docs/how-to/run-without-root.md").run(&mut net);

    // An ssh session in each direction outlasts a move.
    net.sh("runner", "sed -i 's,tcp/8080,tcp/22,' .config/hipd/hipd.toml; hipctl reload");
    let session = "'echo before; until [ -e moved ]; do sleep 0.1; done; echo after'";
    for (machine, peer) in [("runner", "server"), ("server", "runner")] {
        let ssh = format!("ssh -o ProxyCommand='hipctl nc %h %p' {peer}.hip {session} >session");
        net[machine].start(&ssh);
        wait_for("the session", || net[machine].run("cat session").stdout == "before\n");
    }
    net.sh("runner", "sudo ip address del 192.168.1.3/24 dev eth0");
    net.sh("runner", "sudo ip address add 192.168.1.4/24 dev eth0");
    net.sh("runner", "sudo ip route add default via 192.168.1.1");
    ["runner", "server"].iter().for_each(|machine| _ = net.sh(machine, "touch moved"));
    for machine in ["runner", "server"] {
        wait_for("its end", || net[machine].run("cat session").stdout == "before\nafter\n");
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn find_out_why_a_connection_fails() {
    let mut net = connected_laptop_and_server();
    net.sh("server", "sudo hipctl peer remove laptop");
    Page::open("docs/how-to/troubleshoot.md").run(&mut net);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn use_names() {
    let mut net = connected_laptop_and_server();
    net.add("carol", "192.168.1.3", "cafe").start_hipd();
    net.sh("carol", "hipctl id");
    net.sh("server", "sudo hipctl peer add carol CAROL_HIT");
    let record = net.sh("server", "hipctl dns-record server.example.org");
    let zone = "$TTL 60\n@ SOA www root 1 60 60 60 60\n@ NS www\nwww A 198.51.100.80\n\
                server A 203.0.113.10\n";
    net["www"].write("/etc/bind/zone", &format!("{zone}{record}"));
    net["www"].write(
        "/etc/bind/named.conf",
        r#"options { directory "/run"; recursion no; dnssec-validation no; }; controls {};
           zone "example.org" { type primary; file "/etc/bind/zone"; };"#,
    );
    net["www"].start("sudo named -g -n1").wait_for_output("all zones loaded");
    Page::open("docs/how-to/use-names.md").run(&mut net);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn read_a_capture() {
    Page::open("docs/how-to/read-a-capture.md").run(&mut connected_laptop_and_server());
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn run_public_wifi() {
    let mut net = Network::new();
    net["www"].start_sshd();
    net.sh("www", "sudo install -d -o reader /var/www/html");
    net["www"]
        .start_web_server(80, r"root /var/www/html; location = / { return 200 '$remote_addr\n'; }");
    net.add("operator", "203.0.113.5", "www");
    net.add("gateway", "203.0.113.20", "www").start_hipd();
    net.add_nat("router", "203.0.113.101", "192.168.1.1");
    net.add("alice", "192.168.1.2", "router").start_hipd();
    net.add("bob", "192.168.1.3", "router").start_hipd();
    net.sh("router", "sudo ip link set lan down; sudo ip link set lan name wlan0 up");
    let mut page = Page::open("docs/how-to/run-public-wifi.md");
    page.run_until("Hand out vouchers", &mut net);
    net.add("hub", "203.0.113.10", "www").start_hipd();
    net.sh("hub", "sudo mkdir -p /var/www/html");
    net["hub"].start_web_server(80, "root /var/www/html;");
    net.sh("router", "sudo rm /etc/hipd/hipfw.toml");
    net.sh("gateway", "sudo sed -i '/^.policy/,$d' /etc/hipd/hipd.toml");
    page.run_until("Clients without HIP", &mut net);
    net.sh("router", "sudo ip link add eth2 up type bridge");
    net.sh("router", "sudo ip address add 192.168.99.1/24 dev eth2");
    page.run(&mut net);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn talk_to_other_stacks() {
    let mut net = Network::new();
    net.add("server", "203.0.113.10", "www");
    // A hipd with a version 1 key stands in for the other stack.
    net.add("old", "203.0.113.11", "www");
    net.sh("server", "sudo mkdir /etc/hip");
    net.sh("server", "sudo openssl genrsa -traditional -out /etc/hip/hip_host_rsa_key_pub 1024");
    net.sh("old", "sudo mkdir /etc/hipd");
    net["old"].write("/etc/hipd/hipd.toml", "identity_v1 = '/var/lib/hipd/v1.pem'");
    net["old"].start_hipd();
    net.sh("old", "hipctl id --v1");
    net["server"].write("/etc/hip/hosts", "2001:1b:9abe:99ca:9c23:42a:f5d8:1cec ann.example.org\n");
    let mut page = Page::open("docs/how-to/talk-to-other-stacks.md");
    page.run_until("2. Add the peers", &mut net);
    net.sh("old", "sudo hipctl peer add server SERVER_HIT --compat hipv1");
    page.run(&mut net);
}
