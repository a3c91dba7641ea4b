//! The `schema` format: Confluent-framed Avro, Protobuf and JSON Schema, decoded to JSON.
//!
//! [`Registry::load`] does all the waiting, before a record is lent, so that [`Registry::decode`] does none.

mod avro;
mod cache;
mod client;
mod decoder;
mod protobuf;
#[cfg(test)]
mod tests;
mod wire;
mod writer;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use self::cache::{Cache, Standing};
pub use self::client::Outage;
use self::client::{Client, FetchError};
pub use self::decoder::{Decoder, Frame, Reference, SchemaType};
use crate::config::SchemaRegistry;
use crate::throttle::Throttle;

/// A Schema Registry and the schemas fetched from it so far.
pub struct Registry {
    client: Client,
    cache: Mutex<Cache>,
    unusable_log: Throttle,
}

impl Registry {
    /// Checks the settings. The registry is first called when a record names a schema.
    pub fn new(config: &SchemaRegistry) -> anyhow::Result<Self> {
        Ok(Self {
            client: Client::new(config)?,
            cache: Mutex::default(),
            unusable_log: Throttle::new(),
        })
    }

    /// Whether the registry's answer for this id is known. Asking keeps a schema in the cache.
    pub fn has(&self, schema_id: u32) -> bool {
        self.cache().look_up(schema_id, Instant::now()) != Standing::Missing
    }

    /// Fetches a schema, unless it is cached. `Ok` also if the registry has no such schema, or one
    /// that cannot be used: its records then arrive as base64.
    pub async fn load(&self, schema_id: u32) -> Result<(), Outage> {
        if self.has(schema_id) {
            return Ok(());
        }
        match self.client.decoder(schema_id).await {
            Ok(decoder) => self.cache().insert(schema_id, decoder, Instant::now()),
            Err(FetchError::Outage(outage)) => return Err(outage),
            Err(FetchError::Unusable(cause)) => {
                self.cache().insert_unusable(schema_id, Instant::now());
                if self.unusable_log.allows() {
                    let message = "a schema cannot be used, so its records arrive as base64";
                    tracing::warn!(schema_id, ?cause, "{message}");
                }
            }
        }
        Ok(())
    }

    /// Appends the field as JSON and returns its schema's id. `None`, with `out` as it was, if it
    /// is not framed or does not decode.
    pub fn decode(&self, field: &[u8], out: &mut Vec<u8>) -> Option<u32> {
        let frame = Frame::parse(field)?;
        let decoder = self.cache().decoder(frame.schema_id)?;
        decoder.decode(frame.payload, out)?;
        Some(frame.schema_id)
    }

    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
