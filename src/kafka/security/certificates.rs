//! The TLS files, held in memory so that every client gets a set that is known to work.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Context;
use rdkafka::ClientConfig;
use secrecy::{ExposeSecret, SecretString};

use super::{Security, trial};
use crate::config::Tls;
use crate::plumbing::lock;
use crate::plumbing::secret;

/// Files that failed are tried again after this long: the brokers may have come to trust them.
const RETRY_DELAY: Duration = Duration::from_secs(15);

/// librdkafka's settings, each with its PEM text.
#[derive(Clone)]
pub struct Certificates(Vec<(&'static str, SecretString)>);

impl Certificates {
    pub fn read(tls: &Tls) -> anyhow::Result<Self> {
        let read = |key: &str, file: &Option<PathBuf>| {
            let text = file.as_deref().map(secret::read).transpose();
            text.with_context(|| format!("cannot read kafka.tls.{key}"))
        };
        let chain = read("cert_file", &tls.cert_file)?;
        let texts = [
            ("ssl.ca.pem", read("ca_file", &tls.ca_file)?),
            ("ssl.certificate.pem", chain.as_ref().map(without_keys)),
            ("ssl.key.pem", read("key_file", &tls.key_file)?),
        ];
        let present = |(name, text): (_, Option<_>)| Some((name, text?));
        Ok(Self(texts.into_iter().filter_map(present).collect()))
    }

    pub fn apply(&self, settings: &mut ClientConfig) {
        // OpenSSL's built-in path is missing from many images. librdkafka probes the usual ones
        // only if it is given no authority, but would then ignore these variables.
        let variables = ["SSL_CERT_FILE", "SSL_CERT_DIR"].map(std::env::var_os);
        if variables.iter().all(Option::is_none) {
            settings.set("ssl.ca.location", "probe");
        }
        settings.set("ssl.endpoint.identification.algorithm", "https");
        self.replace_in(settings);
    }

    fn replace_in(&self, settings: &mut ClientConfig) {
        for (name, text) in &self.0 {
            settings.set(*name, text.expose_secret());
        }
    }
}

impl PartialEq for Certificates {
    fn eq(&self, other: &Self) -> bool {
        // Every reading has the same files.
        let mut pairs = self.0.iter().zip(&other.0);
        pairs.all(|(ours, theirs)| ours.1.expose_secret() == theirs.1.expose_secret())
    }
}

/// One file may hold both chain and key, and librdkafka's debug log takes the chain for public.
fn without_keys(pem: &SecretString) -> SecretString {
    let mut in_key = false;
    let lines = pem.expose_secret().lines().filter(|line| {
        if line.contains("-----BEGIN") {
            in_key = line.contains("PRIVATE KEY");
        }
        !in_key
    });
    // Never empty, which librdkafka would take for no certificate.
    lines.chain(["\n"]).collect::<Vec<_>>().join("\n").into()
}

/// Puts changed files in force, once they have stopped changing and a broker has accepted them.
#[derive(Default)]
pub struct Rotation {
    /// What the last look found, if that is not in force, and when to try it.
    candidate: Option<(Certificates, Instant)>,
    was_unreadable: bool,
}

impl Rotation {
    pub fn look(&mut self, security: &Security) {
        let read = Certificates::read(&security.config.kafka.tls);
        let was_unreadable = std::mem::replace(&mut self.was_unreadable, read.is_err());
        let found = match read {
            Ok(found) => found,
            Err(_) if was_unreadable => return,
            Err(error) => return keep_the_old(&format!("{error:#}")),
        };
        if found == lock(&security.certificates).0 {
            self.candidate = None;
            return;
        }
        let Some((_, try_at)) = self.candidate.as_mut().filter(|(last, _)| *last == found) else {
            self.candidate = Some((found, Instant::now()));
            return;
        };
        if Instant::now() < *try_at {
            return;
        }
        let mut settings = security.visitor_settings();
        found.replace_in(&mut settings);
        if let Err(diagnosis) = trial::connect(security, &settings) {
            *try_at = Instant::now() + RETRY_DELAY;
            return keep_the_old(&diagnosis.to_string());
        }
        tracing::info!("a broker has accepted the new certificates; switching to them");
        let mut in_force = lock(&security.certificates);
        *in_force = (found, in_force.1 + 1);
    }
}

fn keep_the_old(cause: &str) {
    tracing::warn!(
        cause,
        "the new certificates do not work; keeping the old ones"
    );
}
