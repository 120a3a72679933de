//! Names from other hosts reach terminals, hosts files and paths, so they must stay plain text.

use hip_config::policy::{self, Envelope};

use super::*;

/// They have one length, so that each can take a good name's place in a directory's bytes.
const BAD_NAMES: [&str; 5] = ["../../ab", "a\x1b[2Jbcd", "abc\ndefg", "abc\0defg", "ab.other"];

#[test]
fn a_join_with_a_name_that_is_not_plain_gets_a_plain_one() {
    let cases = BAD_NAMES.map(|bad| (bad, "host")).into_iter().chain([("Board\r\n", "board")]);
    for (sent, given) in cases {
        for (name, host) in [(Some(sent.into()), "other".into()), (None, sent.into())] {
            let mut world = World::new(2, 0);
            let Token { signer, secret, .. } = Token::parse(&world.invite(HUB, None, 1)).unwrap();
            let mut outbox = message::Outbox::default();
            outbox.send(hit(HUB), signer, Body::Join { secret, name, host });
            world.deliver(1, HUB, &outbox.0[0].1);
            assert_eq!(world.directory(HUB).name_of(hit(1)), Some(given), "{sent:?}");
        }
    }
}

#[test]
fn a_signed_directory_with_a_name_that_is_not_plain_is_refused() {
    let world = World::new(1, 0);
    let (key, mut contents) = (world.key(), world.directory(HUB).to_edit());
    let places = ["its-name", "a-member", "my-group"];
    contents.settings.name = places[0].into();
    (contents.members[0].name, contents.members[0].groups) =
        (places[1].into(), vec![places[2].into()]);
    let good = Directory::sign(&key, 2, START_DATE, &contents).unwrap();
    let entries = &good.bytes()[Envelope::open(good.bytes(), key.hit()).unwrap().entries];

    // `Directory::sign` would refuse these names itself.
    let verify_with = |place: &str, name: &str| {
        let at = entries.windows(place.len()).position(|it| it == place.as_bytes()).unwrap();
        let entries = [&entries[..at], name.as_bytes(), &entries[at + place.len()..]].concat();
        let dates = START_DATE..START_DATE + DAY;
        let bytes = policy::seal(&key, policy::DIRECTORY_VERSION, 2, dates, &entries).unwrap();
        Directory::verify(bytes, key.hit()).map(drop).map_err(|error| format!("{error:#}"))
    };
    for place in places {
        assert_eq!(verify_with(place, "harmless"), Ok(()));
        for name in BAD_NAMES.into_iter().chain(["padded\r\n"]) {
            let error = verify_with(place, name).unwrap_err();
            assert!(error.starts_with(&format!("{name:?} is not")), "{error:?}");
        }
    }
}
