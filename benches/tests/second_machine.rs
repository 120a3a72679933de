//! The report's `--peer`, with a namespace for each machine.

use hip_testkit::lab::two_peers;

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn it_measures_through_a_running_daemon_and_names_a_missing_server() {
    let (a, b) = two_peers("");
    let command = format!(
        "env -u CARGO {} --peer b --config hipd.toml --quick --seconds 1 --out report",
        env!("CARGO_BIN_EXE_hip-bench")
    );
    a.try_sh(&command).fails_with("is `iperf3 --server` running on b?");
    let server = b.spawn("exec iperf3 --server --forceflush");
    server.wait_for_output("Server listening");
    a.sh(&command);
    let report: serde_json::Value = serde_json::from_str(&a.sh("cat report/report.json")).unwrap();
    let counts: Vec<usize> = (0..3)
        .map(|figure| report["figures"][figure]["series"][0]["samples"].as_array().unwrap().len())
        .collect();
    assert_eq!(counts, [5, 100, 1]);
    assert_eq!(a.sh("cat report/report.html").matches("<svg").count(), 3);
}
