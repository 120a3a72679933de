//! `policy add`, `remove`, `list` and `sign`.

use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use hip_config::identity;
use hip_config::policy::{self, Subscription, format_date};
use hip_config::{Subscriber, SubscriberFile};
use serde_json::{Value, json};

use crate::arguments::PolicyVerb;
use crate::context::Context;
use crate::table;

pub(crate) fn run(context: &Context, file: &Path, verb: PolicyVerb) -> Result<()> {
    let (done, subscriber) = match verb {
        PolicyVerb::Add { name, hit, expires, destinations } => {
            let subscription = Subscription { expires, destinations: destinations.into() };
            let subscriber = Subscriber { name, hit, subscription };
            (if SubscriberFile::add(file, &subscriber)? { "Changed" } else { "Added" }, subscriber)
        }
        PolicyVerb::Remove { subscriber } => {
            ("Removed", SubscriberFile::remove(file, &subscriber)?)
        }
        PolicyVerb::List => return list(context, &SubscriberFile::load(file)?),
        PolicyVerb::Sign { key, out, serial, valid_for } => {
            return sign(context, file, &key, &out, serial, valid_for);
        }
    };
    context.report(&describe(&subscriber), |_| {
        let (name, file) = (&subscriber.name, file.display());
        format!(
            "{done} the subscriber {name} in {file}. `hipctl policy sign` puts that into effect."
        )
    })
}

fn has_expired(subscriber: &Subscriber) -> bool {
    subscriber.subscription.expires.is_some_and(|expires| expires <= policy::date())
}

fn destinations(subscriber: &Subscriber) -> Vec<String> {
    subscriber.subscription.destinations.iter().map(ToString::to_string).collect()
}

fn describe(subscriber: &Subscriber) -> Value {
    json!({
        "name": subscriber.name,
        "hit": subscriber.hit.to_string(),
        "expires": subscriber.subscription.expires.map(format_date),
        "expired": has_expired(subscriber),
        "destinations": destinations(subscriber),
    })
}

fn list(context: &Context, SubscriberFile(all): &SubscriberFile) -> Result<()> {
    let row = |subscriber: &Subscriber| {
        let expires = subscriber.subscription.expires.map(format_date).unwrap_or_default();
        [
            subscriber.name.clone(),
            subscriber.hit.to_string(),
            expires + if has_expired(subscriber) { " (expired)" } else { "" },
            destinations(subscriber).join(","),
        ]
    };
    context.report(&json!({ "subscribers": all.iter().map(describe).collect::<Vec<_>>() }), |_| {
        table::render(["NAME", "HIT", "EXPIRES", "DESTINATIONS"], all.iter().map(row))
            .unwrap_or("No subscribers yet; `hipctl policy add NAME HIT` adds one.".into())
    })
}

fn sign(
    context: &Context,
    file: &Path,
    key: &Path,
    out: &Path,
    serial: Option<u64>,
    valid_for: u64,
) -> Result<()> {
    let (SubscriberFile(all), date, shown) =
        (SubscriberFile::load(file)?, policy::date(), out.display());
    ensure!(
        date >= policy::EARLIEST_DATE,
        "the clock shows {}, so the list would have expired already; set the clock",
        format_date(date)
    );
    let operator = identity::load_private(key)?.with_context(|| {
        format!("there is no key {0}; `hipctl keygen --out {0}` makes one", key.display())
    })?;
    let earlier = policy::serial_in(out).with_context(|| format!("will not replace {shown}"))?;
    // In milliseconds, so that lists signed into different files still come in order.
    let clock = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
    let serial = serial.unwrap_or(clock.max(earlier.saturating_add(1)));
    ensure!(serial > earlier, "routers would refuse it: {shown} has the serial number {earlier}");

    let (count, signer) = (all.len(), operator.hit());
    let entries = all.into_iter().map(|one| (one.hit, one.subscription)).collect();
    policy::store(out, &policy::sign(&operator, serial, date..date + valid_for, entries)?)?;
    let expires = format_date(date + valid_for);
    let report = json!({ "out": out, "signer": signer.to_string(), "serial": serial, "subscribers": count, "expires": expires });
    context.report(&report, |_| {
        format!("Wrote {shown}; serial: {serial}, subscribers: {count}. Sign again before {expires}, when it expires.\nsigner = \"{signer}\"")
    })
}
