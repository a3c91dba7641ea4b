//! TLS and SASL for every client, kept current while their files change.
//!
//! A new password or token is handed to the running clients. librdkafka cannot change a client's
//! certificates, so new ones raise [`Security::generation`] and each client is built again.

mod certificates;
mod login;
mod oauth;
mod trial;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rdkafka::ClientConfig;

use self::certificates::{Certificates, Rotation};
use self::login::Logins;
pub(super) use self::login::SignIn;
pub(super) use self::trial::connect;
use super::client::{self, Plain, Visitor};
use crate::config::Config;
use crate::plumbing::lock;

/// The time between looks at the files.
const LOOK_PERIOD: Duration = Duration::from_secs(1);

pub struct Security {
    config: Arc<Config>,
    /// The certificates in force, and how often they have been replaced.
    certificates: Mutex<(Certificates, u64)>,
    logins: Option<Arc<Logins>>,
}

impl Security {
    /// Reads the files, and follows them for as long as the result lives.
    pub fn start(config: Arc<Config>) -> anyhow::Result<Arc<Self>> {
        // Left to librdkafka, OpenSSL would free itself at exit, under threads that still use it.
        openssl::init();
        let security = Arc::new(Self {
            certificates: Mutex::new((Certificates::read(&config.kafka.tls)?, 0)),
            logins: Logins::start(&config)?,
            config,
        });
        let tls = &security.config.kafka.tls;
        if tls.ca_file.is_some() || tls.cert_file.is_some() {
            let mut rotation = Rotation::default();
            keep_looking("certificates", &security, move |it| rotation.look(it))?;
        }
        Ok(security)
    }

    /// Adds to a client's own settings what every client needs, then the user's raw ones.
    pub(super) fn complete(&self, mut settings: ClientConfig) -> ClientConfig {
        self.apply(&mut settings);
        client::complete(settings, &self.config)
    }

    /// The same for a consumer.
    pub(super) fn complete_consumer(&self, mut settings: ClientConfig) -> ClientConfig {
        // librdkafka's default would clash with a raw `receive.message.max.bytes` below it.
        if settings.get("fetch.max.bytes").is_none() {
            settings.set("fetch.max.bytes", "16384");
        }
        let mut settings = self.complete(settings);
        // It does not limit what is read, and must not exceed a fetch. The user's is for producers.
        settings.set("message.max.bytes", "16384");
        settings
    }

    fn apply(&self, settings: &mut ClientConfig) {
        let is_encrypted = self.config.kafka.tls.is_enabled();
        let protocol = match (&self.logins, is_encrypted) {
            (None, false) => "plaintext",
            (None, true) => "ssl",
            (Some(_), false) => "sasl_plaintext",
            (Some(_), true) => "sasl_ssl",
        };
        settings.set("security.protocol", protocol);
        if is_encrypted {
            lock(&self.certificates).0.apply(settings);
        }
        if let Some(logins) = &self.logins {
            logins.apply(settings);
        }
    }

    /// Gives a new client the password or token in force, and every later one.
    pub(super) fn enrol(&self, client: &Arc<impl SignIn + 'static>) {
        if let Some(logins) = &self.logins {
            logins.enrol(client);
        }
    }

    /// Rises when certificates have changed, so that a client must be built again to use them.
    pub(super) fn generation(&self) -> u64 {
        lock(&self.certificates).1
    }

    /// The settings of a client that only asks questions.
    pub(super) fn visitor_settings(&self) -> ClientConfig {
        self.complete_consumer(ClientConfig::new())
    }

    pub(super) fn visitor(&self, settings: &ClientConfig) -> Result<Arc<Visitor>, String> {
        let client = settings.create_with_context(Plain::default());
        let client = Arc::new(client.map_err(client::describe_refusal)?);
        self.enrol(&client);
        Ok(client)
    }

    /// The settings that expose credentials or records, each as a sentence.
    pub fn weaknesses(&self) -> Vec<&'static str> {
        let (kafka, settings) = (&self.config.kafka, self.visitor_settings());
        let is_off = |name| {
            let value = settings.get(name).unwrap_or_default().to_lowercase();
            kafka.tls.is_enabled() && matches!(&*value, "none" | "false" | "f" | "0")
        };
        let weaknesses = [
            (
                !kafka.tls.is_enabled()
                    && matches!(
                        kafka.sasl.mechanism.as_deref(),
                        Some("PLAIN" | "OAUTHBEARER")
                    ),
                "the password or token goes to the brokers unencrypted; set kafka.tls.enabled, unless a mesh encrypts the connection",
            ),
            (
                is_off("enable.ssl.certificate.verification")
                    || is_off("ssl.endpoint.identification.algorithm"),
                "kafka.properties turns off verification of the brokers, so another host could pose as one",
            ),
        ];
        let present = weaknesses.into_iter().filter(|&(is_present, _)| is_present);
        present.map(|(_, weakness)| weakness).collect()
    }
}

/// Calls `look` now and then every second, on a thread that ends once `subject` has gone.
fn keep_looking<T: Send + Sync + 'static>(
    name: &str,
    subject: &Arc<T>,
    mut look: impl FnMut(&T) + Send + 'static,
) -> std::io::Result<()> {
    let subject = Arc::downgrade(subject);
    let thread = std::thread::Builder::new().name(name.into());
    let looking = move || {
        while subject.upgrade().map(|subject| look(&subject)).is_some() {
            std::thread::sleep(LOOK_PERIOD);
        }
    };
    thread.spawn(looking).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// librdkafka's build leaves out, without failing, what it finds no library for.
    #[test]
    fn librdkafka_is_built_with_every_codec_and_mechanism() {
        let settings = ClientConfig::new().create_native_config().unwrap();
        let built = settings.get("builtin.features").unwrap();
        let codecs = ["gzip", "snappy", "lz4", "zstd"];
        let security = ["ssl", "sasl_plain", "sasl_scram", "sasl_oauthbearer"];
        for feature in codecs.into_iter().chain(security) {
            let is_built = built.split(',').any(|name| name == feature);
            assert!(is_built, "{feature} is not among {built}");
        }
    }
}
