//! The `schema` format: Confluent-framed Avro, Protobuf and JSON Schema, decoded to JSON.
//!
//! [`Registry::load`] does all the waiting, once per batch, so that [`Registry::decode`] does none.

mod avro;
mod cache;
mod client;
mod decoder;
mod protobuf;
#[cfg(test)]
mod tests;
mod wire;
mod writer;

use std::cmp::Reverse;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tokio::task::JoinSet;

use self::cache::{Cache, Standing};
pub use self::client::Outage;
use self::client::{Client, FetchError};
pub use self::decoder::{Decoder, Frame, Reference, SchemaType};
use crate::config::SchemaRegistry;
use crate::throttle::Throttle;

/// Binary data that starts with a zero looks framed, each record with an id of its own. A batch
/// stops asking after this many useless ids, which is more than one of the default size can name.
const UNUSABLE_IDS_MAX: usize = 256;
const CONCURRENT_FETCHES: usize = 8;
/// No fetch starts after this. Those under way finish and are kept, so the next try gets further
/// however slow the registry is.
const LOAD_TIMEOUT: Duration = Duration::from_secs(10);

/// A Schema Registry and the schemas fetched from it so far.
pub struct Registry {
    client: Arc<Client>,
    cache: Mutex<Cache>,
    unusable_log: Throttle,
}

impl Registry {
    /// Checks the settings. The registry is first called when a record names a schema.
    pub fn new(config: &SchemaRegistry) -> anyhow::Result<Self> {
        Ok(Self {
            client: Arc::new(Client::new(config)?),
            cache: Mutex::default(),
            unusable_log: Throttle::new(),
        })
    }

    /// Fetches the schemas that these fields name and the cache lacks. Cheap when all are cached.
    /// Cancel-safe.
    pub async fn load<'a>(
        &self,
        fields: impl Iterator<Item = &'a [u8]> + Send,
    ) -> Result<(), Outage> {
        self.fetch_missing(likeliest_ids_first(fields)).await
    }

    /// Appends the field as JSON and returns its schema's id. `None`, with `out` as it was, if it
    /// is not framed or does not decode.
    pub fn decode(&self, field: &[u8], out: &mut Vec<u8>) -> Option<u32> {
        let frame = Frame::parse(field)?;
        let decoder = self.cache().decoder(frame.schema_id)?;
        decoder.decode(frame.payload, out)?;
        Some(frame.schema_id)
    }

    async fn fetch_missing(&self, ids: Vec<u32>) -> Result<(), Outage> {
        let deadline = Instant::now() + LOAD_TIMEOUT;
        let mut ran_out_of_time = false;
        let mut ids = ids.into_iter();
        let mut fetches = JoinSet::new();
        let mut unusable = 0;
        let mut first_refusal = None;
        loop {
            while fetches.len() < CONCURRENT_FETCHES
                && unusable + fetches.len() < UNUSABLE_IDS_MAX
                && let Some(id) = ids.next()
            {
                let now = Instant::now();
                match self.cache().look_up(id, now) {
                    Standing::Usable => {}
                    Standing::Unusable => unusable += 1,
                    Standing::Missing if now > deadline => ran_out_of_time = true,
                    Standing::Missing => {
                        let client = Arc::clone(&self.client);
                        fetches.spawn(async move { (id, client.decoder(id).await) });
                    }
                }
            }
            let Some(fetched) = fetches.join_next().await else {
                break;
            };
            match fetched.map_err(|error| Outage::caused_by(&error))? {
                (id, Ok(decoder)) => self.cache().insert(id, decoder, Instant::now()),
                (id, Err(FetchError::Unusable(cause))) => {
                    self.cache().insert_unusable(id, Instant::now());
                    unusable += 1;
                    first_refusal.get_or_insert((id, cause));
                }
                (_, Err(FetchError::Outage(outage))) => return Err(outage),
            }
        }
        if let Some((schema_id, cause)) = first_refusal
            && self.unusable_log.allows()
        {
            let message = "a schema cannot be used, so its records arrive as base64";
            tracing::warn!(schema_id, ?cause, unusable_ids = unusable, "{message}");
        }
        if ran_out_of_time {
            return Err(Outage::too_slow(LOAD_TIMEOUT));
        }
        Ok(())
    }

    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The distinct ids that the fields name. Real ids are shared by many records and are handed out
/// from 1 upwards, so they come before the accidental ones.
fn likeliest_ids_first<'a>(fields: impl Iterator<Item = &'a [u8]>) -> Vec<u32> {
    let mut uses = HashMap::<u32, usize>::default();
    for frame in fields.filter_map(Frame::parse) {
        *uses.entry(frame.schema_id).or_default() += 1;
    }
    let mut ids: Vec<u32> = uses.keys().copied().collect();
    ids.sort_unstable_by_key(|id| (Reverse(uses[id]), *id));
    ids
}
