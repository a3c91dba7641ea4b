//! The `schema` format: Confluent-framed Avro, Protobuf and JSON Schema, to JSON and back.
//!
//! [`Registry::load`] does all the waiting, before a record is lent, so that a [`TopicReader`] does none.

mod avro;
mod cache;
mod client;
mod decoder;
mod encoder;
mod given;
mod latest;
mod protobuf;
#[cfg(test)]
mod tests;
mod wire;
mod writer;

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use self::cache::{Cache, Standing};
pub use self::client::Outage;
use self::client::{Client, FetchError};
pub use self::decoder::{Decoder, SchemaType};
pub use self::given::Misfit;
use self::latest::Latest;
pub use self::latest::NotEncoded;
use crate::config::SchemaRegistry;
use crate::plumbing::{Throttle, lock};
use crate::record::{Field, Frame, Parts, SchemaKey, SchemaName, Undecoded};

/// A schema that another one refers to: by a type's name in Avro, by an import in Protobuf.
#[derive(Debug, Clone)]
pub struct Reference {
    pub name: String,
    pub text: String,
}

/// A Schema Registry and the schemas fetched from it so far.
pub struct Registry {
    client: Client,
    cache: Mutex<Cache>,
    latest: Latest,
    unusable_log: Throttle,
}

impl Registry {
    /// Checks the settings. The registry is first called when a record names a schema.
    pub fn new(config: &SchemaRegistry) -> anyhow::Result<Self> {
        Ok(Self {
            client: Client::new(config)?,
            cache: Mutex::default(),
            latest: Latest::default(),
            unusable_log: Throttle::default(),
        })
    }

    /// Whether the registry's answer for it is known. Asking keeps a schema in the cache.
    pub fn has(&self, key: &SchemaKey) -> bool {
        self.cache().look_up(key, Instant::now()) != Standing::Missing
    }

    /// Fetches a schema, unless it is cached. `Ok` also if the registry has no such schema, or one
    /// that cannot be used: its records then arrive as base64.
    pub async fn load(&self, key: &SchemaKey) -> Result<(), Outage> {
        if self.has(key) {
            return Ok(());
        }
        match self.client.decoder(key).await {
            Ok(decoder) => self.cache().insert(key, decoder, Instant::now()),
            Err(FetchError::Outage(outage)) => return Err(outage),
            Err(FetchError::Unusable(cause)) => {
                self.cache().insert_unusable(key, Instant::now());
                if self.unusable_log.allows() {
                    let message = "a schema cannot be used, so its records arrive as base64";
                    tracing::warn!(schema_id = %key.name, topic = &*key.topic, ?cause, "{message}");
                }
            }
        }
        Ok(())
    }

    /// The framed bytes for JSON under a subject's latest schema, and for Protobuf a message of it.
    pub async fn encode(
        &self,
        subject_and_message: (&str, Option<&str>),
        json: &str,
    ) -> Result<Vec<u8>, NotEncoded> {
        self.latest
            .encode(&self.client, subject_and_message, json)
            .await
    }

    pub fn reader(&self, topic: Arc<str>) -> TopicReader<'_> {
        TopicReader {
            registry: self,
            topic,
            last: [None, None],
        }
    }

    fn cache(&self) -> MutexGuard<'_, Cache> {
        lock(&self.cache)
    }
}

/// Decodes a run of one topic's records.
pub struct TopicReader<'a> {
    registry: &'a Registry,
    topic: Arc<str>,
    /// For the key and the value. Most records have the schema of the one before.
    last: [Option<(SchemaName, Arc<Decoder>)>; 2],
}

impl TopicReader<'_> {
    /// Appends the field as JSON. After an error `out` is as it was.
    pub fn decode(
        &mut self,
        parts: &Parts<'_>,
        field: Field,
        out: &mut Vec<u8>,
    ) -> Result<SchemaName, Undecoded> {
        let frame = Frame::of(parts, field).ok_or(Undecoded::Unframed)?;
        let (name, last) = (frame.name, &mut self.last[field as usize]);
        if last.as_ref().is_none_or(|(last, _)| *last != name) {
            let topic = self.topic.clone();
            let decoder = self
                .registry
                .cache()
                .decoder(&SchemaKey { name, topic, field });
            *last = decoder.map(|decoder| (name, decoder));
        }
        let (_, decoder) = last.as_ref().ok_or(Undecoded::NoSchema)?;
        decoder.decode(frame.indexes, frame.payload, out)?;
        Ok(name)
    }
}
