//! Each address in the config, and then each that the cluster hands out.

use rdkafka::consumer::Consumer;
use rdkafka::metadata::Metadata;

use super::{Inspection, TIMEOUT, Verdict};
use crate::kafka::client::Diagnosis;
use crate::kafka::security;

impl Inspection<'_> {
    /// The cluster and its topics, if its brokers can be reached.
    pub fn brokers(&mut self) -> Option<Metadata> {
        let configured = &self.config.kafka.brokers;
        let results = self.connect_to_each(configured);
        // One that answers is enough to find the others.
        let is_any_up = results.iter().any(Result::is_ok);
        for (address, result) in configured.iter().zip(results) {
            let subject = format!("broker {address}");
            match result {
                Ok(()) => self.note(Verdict::Ok, &subject, self.how_connected()),
                Err(diagnosis) if is_any_up => self.note(Verdict::Warning, &subject, diagnosis),
                Err(diagnosis) => self.note(Verdict::Failure, &subject, diagnosis),
            }
        }
        let metadata = is_any_up.then(|| self.client.fetch_metadata(None, TIMEOUT))?;
        let metadata = metadata
            .map_err(|error| self.note(Verdict::Failure, "cluster", error))
            .ok()?;
        self.advertised_brokers(&metadata).then_some(metadata)
    }

    fn advertised_brokers(&mut self, metadata: &Metadata) -> bool {
        let brokers = metadata.brokers().iter();
        let addresses = brokers.map(|broker| match (broker.host(), broker.port()) {
            (host, port) if host.contains(':') => format!("[{host}]:{port}"),
            (host, port) => format!("{host}:{port}"),
        });
        let addresses: Vec<String> = addresses.collect();
        let results = self.connect_to_each(&addresses);
        let are_all_up = results.iter().all(Result::is_ok);
        for (address, result) in addresses.iter().zip(results) {
            if let Err(diagnosis) = result {
                let text = format!(
                    "the cluster sends clients to this address (advertised.listeners), but {diagnosis}"
                );
                self.note(Verdict::Failure, &format!("broker {address}"), text);
            }
        }
        if are_all_up {
            let text = format!("every broker answers: {}", addresses.join(", "));
            self.note(Verdict::Ok, "cluster", text);
        }
        are_all_up
    }

    fn connect_to_each(&self, addresses: &[String]) -> Vec<Result<(), Diagnosis>> {
        let connect = |address: &String| {
            let mut settings = self.security.visitor_settings();
            security::connect(self.security, settings.set("metadata.broker.list", address))
        };
        std::thread::scope(|scope| {
            let start = |address| scope.spawn(move || connect(address));
            let threads: Vec<_> = addresses.iter().map(start).collect();
            let results = threads.into_iter().map(|thread| thread.join());
            results.map(|joined| joined.expect("no panic")).collect()
        })
    }

    fn how_connected(&self) -> String {
        let kafka = &self.config.kafka;
        let transport = match (kafka.tls.is_enabled(), &kafka.tls.cert_file) {
            (false, _) => "plaintext",
            (true, None) => "TLS",
            (true, Some(_)) => "mutual TLS",
        };
        match &kafka.sasl.mechanism {
            Some(mechanism) => format!("connected over {transport}, logged in with {mechanism}"),
            None => format!("connected over {transport}"),
        }
    }
}
