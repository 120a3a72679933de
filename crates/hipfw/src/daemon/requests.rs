//! What hipctl asks for.

use anyhow::Result;
use hip_config::{FirewallConfig, Verification};
use hip_control::journal::Importance;
use hip_control::metrics::{metric, sample};
use hip_control::protocol::{FirewallStatus, Reloaded, Request, Response};
use hip_control::server::{Call, Reply};
use hip_feed::ListFeed;
use hip_linux::nftables::Count;

use super::{Daemon, needs};

impl Daemon {
    pub(super) fn handle_call(&mut self, Call { request, reply }: Call) {
        match request {
            Request::Status => reply.send(Ok(self.status())),
            Request::Metrics => self.send_metrics(reply),
            Request::Reload => reply.send(self.reload()),
            _ => reply.refuse("this is hipfw, which has no identity and no peers; it knows status, metrics, events and reload".to_owned()),
        }
    }

    /// Open flows stay. Lists in files are in force on return, and those on the web soon after.
    pub(super) fn reload(&mut self) -> Response<Reloaded> {
        self.supervisor.reloading();
        let outcome =
            self.apply_file().map_err(|error| format!("{error:#}; the old config stays in force"));
        self.supervisor.ready();
        match &outcome {
            Ok(reloaded) => {
                self.journal.publish(Importance::Notable, "reloaded", None, reloaded.to_string())
            }
            Err(error) => {
                self.journal.publish(Importance::Trouble, "reload-failed", None, error.clone())
            }
        }
        Ok(outcome?)
    }

    fn apply_file(&mut self) -> Result<Reloaded> {
        let loaded = FirewallConfig::load(&self.config_path)?;
        let (socket, metrics) = (self.config.socket.clone(), self.config.metrics);
        let fixed = [("socket", loaded.socket != socket), ("metrics", loaded.metrics != metrics)];
        self.confined.check(&needs(&self.config_path, &loaded))?;
        let (confine, confinement) =
            (self.config.confine.clone(), self.config.confine.changes(&loaded.confine));
        let feed = ListFeed::start(&loaded.feed, Some(&self.feed))?;
        let old = std::mem::replace(
            &mut self.config,
            FirewallConfig { socket, metrics, confine, ..loaded },
        );
        self.install().inspect_err(|_| self.config = old)?;
        (self.feed, self.judge.verification) = (feed, self.config.verification);
        self.sweep()?;
        let changed = fixed.into_iter().filter(|&(_, is_changed)| is_changed);
        Ok(Reloaded {
            needs_restart: changed.map(|(key, _)| key.into()).chain(confinement).collect(),
            ..Reloaded::default()
        })
    }

    pub(super) fn lenience(&self) -> Option<String> {
        Some(String::from(match self.config.verification {
            Verification::Hits => {
                "signatures = false: whoever knows a subscriber's HIT gets through"
            }
            Verification::Signatures => "challenge = false: a recorded handshake gets through",
            Verification::Challenge => return None,
        }))
    }

    fn status(&mut self) -> FirewallStatus {
        self.read_counts(None);
        FirewallStatus {
            version: env!("CARGO_PKG_VERSION").into(),
            config: self.config_path.clone(),
            clients: self.config.clients.clone(),
            dmz: self.config.dmz.clone(),
            policy: self.feed.status(),
            confinement: self.confined.status.clone(),
            warnings: self
                .links
                .warnings
                .iter()
                .cloned()
                .chain(self.lenience())
                .chain(self.feed.warnings())
                .collect(),
            subscribers: self.ledger.subscribers(),
            refused: self.journal.refused_hosts(|refusal| refusal.to_string()),
        }
    }

    fn send_metrics(&mut self, reply: Reply) {
        self.read_counts(None);
        let in_kernel = ("not_admitted", self.dropped_earlier + self.filter.dropped());
        let drops = self.dropped.iter().map(|(&reason, &count)| (reason, count)).chain([in_kernel]);
        let each = |part: fn(Count) -> u64| {
            self.ledger.totals().flat_map(move |(hit, [sent, received])| {
                let hit = hit.to_string();
                [("tx", sent), ("rx", received)]
                    .map(|(way, count)| sample([("hit", &hit), ("direction", way)], part(count)))
            })
        };
        let own = [
            metric(
                "hipfw_subscribers_present",
                "Subscribers whose ESP passes.",
                [sample([], self.ledger.present() as u64)],
            ),
            metric(
                "hipfw_control_packets_total",
                "HIP packets that were sent on.",
                [sample([], self.passed)],
            ),
            metric(
                "hipfw_dropped_packets_total",
                "Dropped packets by reason.",
                drops.map(|(reason, count)| sample([("reason", reason)], count)),
            ),
            metric("hipfw_subscriber_packets_total", "ESP packets.", each(|count| count.packets)),
            metric(
                "hipfw_subscriber_bytes_total",
                "Their bytes, with IP headers.",
                each(|count| count.bytes),
            ),
        ];
        reply.send_metrics(own.into_iter().chain(self.feed.metrics("hipfw")).collect());
    }
}
