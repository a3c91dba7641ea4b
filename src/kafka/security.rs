//! TLS and SASL settings for every client.

use std::sync::Arc;

use rdkafka::ClientConfig;

use crate::config::Config;

pub struct Security {
    config: Arc<Config>,
}

impl Security {
    pub fn new(config: Arc<Config>) -> anyhow::Result<Self> {
        anyhow::ensure!(
            config.kafka.sasl.mechanism.is_none(),
            "SASL is not available in this build"
        );
        Ok(Self { config })
    }

    pub(super) fn apply(&self, settings: &mut ClientConfig) {
        let tls = &self.config.kafka.tls;
        settings.set(
            "security.protocol",
            if tls.enabled { "ssl" } else { "plaintext" },
        );
        for (name, file) in [
            ("ssl.ca.location", &tls.ca_file),
            ("ssl.certificate.location", &tls.cert_file),
            ("ssl.key.location", &tls.key_file),
        ] {
            if let Some(file) = file {
                settings.set(name, file.to_string_lossy());
            }
        }
    }

    /// Rises when credentials have changed so that a client must be built again to use them.
    pub(super) fn generation(&self) -> u64 {
        0
    }
}
