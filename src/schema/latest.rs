//! Each subject's latest schema, with which the app's JSON is encoded.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::client::{Client, FetchError};
use super::encoder::Encoder;
use super::{Misfit, Outage};
use crate::plumbing::lock;

const KNOWN_FOR: Duration = Duration::from_secs(60);
/// A value that does not fit may be of a version that has only just been registered.
const DOUBTED_AFTER: Duration = Duration::from_secs(2);
const SUBJECTS_MAX: usize = 1_000;

pub enum NotEncoded {
    Misfit(Misfit),
    /// The subject has no schema, or none that can be used.
    Unusable(String),
    Outage(Outage),
}

/// Each with when the registry was last asked.
#[derive(Default)]
pub(super) struct Latest(Mutex<HashMap<String, (Instant, Arc<Encoder>)>>);

impl Latest {
    pub async fn encode(
        &self,
        client: &Client,
        (subject, message): (&str, Option<&str>),
        json: &str,
    ) -> Result<Vec<u8>, NotEncoded> {
        let first = self.encoder(client, subject, KNOWN_FOR).await?;
        let mut encoded = first.encode(json, message);
        if encoded.is_err() {
            let latest = self.encoder(client, subject, DOUBTED_AFTER).await?;
            if latest.id != first.id {
                encoded = latest.encode(json, message);
            }
        }
        encoded.map_err(NotEncoded::Misfit)
    }

    /// The schema that is known serves on while the registry is out of reach.
    async fn encoder(
        &self,
        client: &Client,
        subject: &str,
        good_for: Duration,
    ) -> Result<Arc<Encoder>, NotEncoded> {
        let known = match lock(&self.0).get_mut(subject) {
            Some((asked_at, encoder)) if asked_at.elapsed() < good_for => {
                return Ok(encoder.clone());
            }
            Some((asked_at, encoder)) => {
                // So that this call alone waits for the registry.
                *asked_at = Instant::now();
                Some(encoder.clone())
            }
            None => None,
        };
        let fetched = client.encoder(subject, known.as_ref()).await;
        let mut subjects = lock(&self.0);
        match fetched {
            Ok(encoder) => {
                if subjects.len() >= SUBJECTS_MAX {
                    subjects.retain(|_, (asked_at, _)| asked_at.elapsed() < KNOWN_FOR);
                }
                subjects.insert(subject.into(), (Instant::now(), encoder.clone()));
                Ok(encoder)
            }
            Err(FetchError::Outage(outage)) => known.ok_or(NotEncoded::Outage(outage)),
            Err(FetchError::Unusable(cause)) => {
                subjects.remove(subject);
                Err(NotEncoded::Unusable(cause))
            }
        }
    }
}
