//! The settings that only a restart can change.

use hip_wire::Service;

use super::Config;

impl Config {
    /// Puts back those of the `running` daemon, and returns the keys of the ones that differed.
    pub fn keep_fixed_settings(&mut self, running: &Self) -> Vec<String> {
        fn keep<T: Clone + PartialEq>(key: &str, old: &T, new: &mut T) -> Option<String> {
            (std::mem::replace(new, old.clone()) != *old).then(|| key.into())
        }
        // A relay's ports stay open once they are, even if the service is turned off.
        let has_relay_ports = running.protocol.serve.contains(&Service::Relay)
            || !running.protocol.relay_ports.is_empty();
        let changed = [
            keep("identity", &running.identity, &mut self.identity),
            keep("identity_v1", &running.identity_v1, &mut self.identity_v1),
            keep("socket", &running.socket, &mut self.socket),
            keep("interface", &running.interface, &mut self.interface),
            keep("join_token_file", &running.join_token_file, &mut self.join_token_file),
            keep("port", &running.port, &mut self.port),
            keep("listen", &running.listen, &mut self.listen),
            keep("websocket", &running.websocket, &mut self.websocket),
            keep("raw_ip", &running.raw_ip, &mut self.raw_ip),
            keep("offload", &running.offload, &mut self.offload),
            keep("resolver", &running.resolver, &mut self.resolver),
            keep("threads", &running.threads, &mut self.threads),
            has_relay_ports
                .then(|| keep("relay_ports", &running.relay_ports, &mut self.relay_ports))
                .flatten(),
        ];
        (self.protocol.port, self.protocol.steering_bits) =
            (self.port, running.protocol.steering_bits);
        if has_relay_ports {
            self.protocol.relay_ports = self.relay_ports.clone().collect();
        }
        let confine = std::mem::replace(&mut self.confine, running.confine.clone());
        changed.into_iter().flatten().chain(running.confine.changes(&confine)).collect()
    }
}
