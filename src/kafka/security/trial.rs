//! One connection by a throwaway client, to learn whether some settings work.

use std::time::{Duration, Instant};

use rdkafka::ClientConfig;
use rdkafka::consumer::Consumer;

use super::Security;
use crate::kafka::client::{Diagnosis, Fault};

const PATIENCE: Duration = Duration::from_secs(12);
/// Long enough to try each address of a name. It doubles, for a slow network.
const FIRST_WAIT: Duration = Duration::from_millis(1500);

/// Gets as far as a broker's answer to a request, which takes the handshake and the login.
pub fn connect(security: &Security, settings: &ClientConfig) -> Result<(), Diagnosis> {
    attempt(security, settings).map_err(|mut diagnosis| {
        if diagnosis.fault == Fault::Unverified {
            diagnosis.fault = why_unverified(security, settings.clone());
        }
        diagnosis
    })
}

/// Tries again whatever the host's name. No password or token is sent to such a host.
fn why_unverified(security: &Security, mut settings: ClientConfig) -> Fault {
    settings
        .set("security.protocol", "ssl")
        .set("ssl.endpoint.identification.algorithm", "none");
    match attempt(security, &settings) {
        Err(diagnosis) if diagnosis.fault == Fault::Unverified => Fault::Untrusted,
        _ => Fault::WrongName,
    }
}

fn attempt(security: &Security, settings: &ClientConfig) -> Result<(), Diagnosis> {
    let client = security.visitor(settings).map_err(|detail| Diagnosis {
        fault: Fault::Unusable,
        detail,
    })?;
    // Asking for every topic is slow on a large cluster.
    let topic = security.config.kafka.topics.names().first();
    let (started, mut wait) = (Instant::now(), FIRST_WAIT);
    loop {
        let Err(error) = client.fetch_metadata(topic.map(String::as_str), wait) else {
            return Ok(());
        };
        // The cause comes as an event.
        while client.poll(Duration::from_millis(50)).is_some() && started.elapsed() < PATIENCE {}
        if let Some(diagnosis) = client.context().diagnosis() {
            return Err(diagnosis);
        }
        wait = (wait * 2).min(PATIENCE.saturating_sub(started.elapsed()));
        if wait.is_zero() {
            return Err(Diagnosis {
                fault: Fault::Silent,
                detail: error.to_string(),
            });
        }
    }
}
