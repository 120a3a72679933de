//! Who sees the credentials, which proxy is used, and which certificates are trusted.

use std::net::TcpStream;

use hip_testkit::lab::hotspot::{Hotspot, WEB};
use hip_testkit::lab::{Host, Process, wait_for};

use crate::lists::{policy, wait_for_error};

const TLS: &str = "listen 443 ssl; ssl_certificate tls.pem; ssl_certificate_key tls.key;";

/// The server answers 401 under /private without credentials, and 418 under /public with them.
fn serving() -> (Hotspot, Process) {
    let hotspot = Hotspot::new(1);
    hotspot.policy("add first 2001:22::1");
    hotspot.web.sh(&format!(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout tls.key -out tls.pem -subj /CN=web \
         -addext subjectAltName=IP:{},IP:{} -addext basicConstraints=critical,CA:FALSE 2> /dev/null",
        WEB[0], WEB[1]
    ));
    let nginx = hotspot.serve_web(&format!(
        "{TLS} listen [::]:443 ssl; absolute_redirect off;
         location /private {{ if ($http_authorization = '') {{ return 401; }} try_files /policy.signed =404; }}
         location /public {{ if ($http_authorization) {{ return 418; }} try_files /policy.signed =404; }}
         location /to {{ return 302 $arg_address; }}
         location /loop {{ return 302 loop; }}"
    ));
    (hotspot, nginx)
}

/// Runs hipfw anew, after `prefix`, and gives the error of its first fetch.
fn fetch(host: &mut Host, prefix: &str, keys: &str) -> Option<String> {
    host.kill();
    host.sh("rm -rf cache");
    let config = format!("socket = 'run/hipd.sock'\nclients = 'wlan0'\n{keys}");
    std::fs::write(host.path("hipd.toml"), config).unwrap();
    host.launch(&format!("exec {prefix} hipfw --config hipd.toml"));
    wait_for("the fetch", || !policy(host)["sources"][0]["checked_seconds_ago"].is_null());
    assert!(!(host.daemon().output() + &host.ctl("status").success()).contains("sesame"));
    let error = policy(host)["sources"][0]["error"].as_str().map(String::from);
    assert_eq!(policy(host)["subscribers"], u8::from(error.is_none()));
    error
}

#[track_caller]
fn expect(error: Option<String>, cause: Option<&str>, case: &str) {
    match (&error, cause) {
        (Some(error), Some(cause)) if error.contains(cause) => {}
        (None, None) => {}
        _ => panic!("{case}: expected {cause:?}, and got {error:?}"),
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn credentials_go_only_over_tls_or_loopback_and_only_to_the_sources_host() {
    let (mut hotspot, _nginx) = serving();
    let ([web, other], plain) = (WEB, Some("over plain HTTP"));
    for (source, cause) in [
        (format!("http://@{web}/public"), None),
        (format!("http://@{web}/private"), plain),
        (format!("https://@{web}/private"), None),
        (format!("https://@{web}/to/x?address=../private"), None),
        (format!("https://@{web}/to?address=http://{web}/private"), plain),
        (format!("http://@{web}/to?address=https://{web}/private"), None),
        (format!("https://@{web}/to?address=https://[{other}]/private"), Some("another host")),
        ("http://@127.0.0.1/private".into(), None),
        ("http://@localhost/private".into(), None),
        (format!("http://@127.0.0.1/to?address=http://{web}/public"), None),
        (format!("http://@{web}/loop"), Some("more than 10 times")),
    ] {
        for (userinfo, token) in [("", "token = 'sesame'"), ("user:sesame@", "")] {
            let keys = hotspot.list_at(&source.replace('@', userinfo)) + token;
            expect(fetch(&mut hotspot.web, "env SSL_CERT_FILE=tls.pem", &keys), cause, &keys);
        }
    }
    let keys = hotspot.list_at(&format!("http://{web}:x/sesame@{web}/public"));
    expect(fetch(&mut hotspot.web, "", &keys), Some("not valid"), &keys);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_proxy_is_chosen_and_asked_as_curl_does() {
    let (mut hotspot, _nginx) = serving();
    // Like Squid, it allows CONNECT to port 443 alone.
    let _proxy = hotspot.web.spawn(
        "printf 'Port 3128\\nListen 127.0.0.1\\nConnectPort 443\\nBasicAuth user sesame\\n' > proxy.conf; exec tinyproxy -d -c proxy.conf",
    );
    wait_for("the proxy", || hotspot.web.enter(|| TcpStream::connect("127.0.0.1:3128").is_ok()));
    let (web, good, closed) = (WEB[0], "http://user:s%65same@127.0.0.1:3128", "127.0.0.1:1");
    let (http, https) = (format!("http://{web}/public"), format!("https://{web}/private"));
    let upgraded = format!("http://{web}/to?address={https}");
    for (variables, source, cause) in [
        (format!("http_proxy={good}"), &http, None),
        (format!("all_proxy={good}"), &https, None),
        ("http_proxy=127.0.0.1:3128".into(), &http, Some("407")),
        (format!("http_proxy={closed}"), &http, Some("through the proxy 127.0.0.1:1")),
        (format!("HTTP_PROXY={closed} https_proxy={closed}"), &http, None),
        (format!("http_proxy={closed}"), &https, None),
        (format!("all_proxy={closed} no_proxy=203.0.113.0/24"), &http, None),
        (
            format!("http_proxy={good} https_proxy={closed}"),
            &upgraded,
            Some("through the proxy 127.0.0.1:1"),
        ),
        (format!("http_proxy={closed}"), &"http://127.0.0.1/private".into(), None),
    ] {
        let keys = hotspot.list_at(source) + "token = 'sesame'";
        let error =
            fetch(&mut hotspot.web, &format!("env SSL_CERT_FILE=tls.pem {variables}"), &keys);
        expect(error, cause, &format!("{variables} {source}"));
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn certificates_are_read_wherever_etc_ssl_links_to() {
    let (mut hotspot, _nginx) = serving();
    let keys = hotspot.list_at(&format!("https://{}/public", WEB[0])) + "refresh = '1s'";
    let [store, later] =
        [&hotspot.gateway, &hotspot.web].map(|host| host.path("pem").display().to_string());
    hotspot.web.sh(&format!("mkdir {store} {later}; cp tls.pem {store}; cp tls.pem {later}"));
    let router = &mut hotspot.routers[0];
    let with = |links: &str| {
        format!(
            "env -u SSL_CERT_FILE -u SSL_CERT_DIR unshare -m sh -ec 'mount -t tmpfs tmpfs /etc/ssl; {links}; exec \"$@\"' -"
        )
    };
    for links in [
        format!("ln -s {store} /etc/ssl/certs"),
        format!("ln -s {store}/tls.pem /etc/ssl/ca-bundle.pem"),
        format!("mkdir /etc/ssl/certs; ln -s {store}/tls.pem /etc/ssl/certs"),
    ] {
        expect(fetch(router, &with(&links), &keys), None, &links);
    }
    router.sh(&format!(
        "nsenter -t {} -m ln -sf {later}/tls.pem /etc/ssl/certs",
        router.daemon().id()
    ));
    wait_for_error(router, "Permission denied (os error 13) at '/etc/ssl/certs/tls.pem'");
    expect(fetch(router, &with("true"), &keys), Some("no trusted certificates"), "none");
}
