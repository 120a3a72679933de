use hip_testkit::lab::Host;

#[test]
fn discover_shows_the_hit_of_a_host_that_allows_it_and_adds_it_when_told_to() {
    let (mut a, mut b) = (Host::on_loopback("a"), Host::on_loopback("b"));
    let discover = format!("discover {}", b.loopback.unwrap());
    a.start("");
    a.ctl(&discover).fails_with("nothing listens");
    b.start(&a.as_peer(&[]));
    a.ctl(&discover).fails_with("opportunistic = true");

    b.configure(&format!("opportunistic = true\n{}", a.as_peer(&[])));
    b.ctl("reload").success();
    assert!(a.ctl(&format!("{discover} --name b")).success().contains(&b.hit.to_string()));
    assert_eq!(a.json("peer list")["peers"].as_array().unwrap().len(), 0);
    assert_eq!(a.json(&format!("{discover} --name b --yes"))["added"], true);
    a.ctl("connect b").success();
    assert_eq!(a.json(&format!("{discover} --name c --yes"))["peer"], "b");
}
