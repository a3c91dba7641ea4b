//! What is known about each schema. The caller passes in the time.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::Decoder;
use crate::record::SchemaKey;

/// Beyond this many schemas, the idle ones are dropped.
const SCHEMAS_MAX: usize = 1_000;
/// Far longer than the engine counts on a `load`. A schema that was dropped in between
/// would turn good records into base64.
const IDLE_AFTER: Duration = Duration::from_secs(60);
const UNUSABLE_MAX: usize = 10_000;
/// Short, because a replica of the registry may learn of a new id after we do.
const UNUSABLE_FOR: Duration = Duration::from_secs(30);

#[derive(Debug, PartialEq)]
pub enum Standing {
    Usable,
    Unusable,
    Missing,
}

#[derive(Default)]
pub struct Cache {
    schemas: HashMap<SchemaKey, Entry>,
    unusable: HashSet<SchemaKey>,
    /// The members of `unusable`, oldest first.
    unusable_since: VecDeque<(SchemaKey, Instant)>,
}

struct Entry {
    decoder: Arc<Decoder>,
    looked_up: Instant,
}

impl Cache {
    /// A usable schema stays for at least `IDLE_AFTER` from this call.
    pub fn look_up(&mut self, key: &SchemaKey, now: Instant) -> Standing {
        if let Some(entry) = self.schemas.get_mut(key) {
            entry.looked_up = now;
            return Standing::Usable;
        }
        self.forget_unusable(now);
        if self.unusable.contains(key) {
            Standing::Unusable
        } else {
            Standing::Missing
        }
    }

    pub fn decoder(&self, key: &SchemaKey) -> Option<Arc<Decoder>> {
        Some(Arc::clone(&self.schemas.get(key)?.decoder))
    }

    pub fn insert(&mut self, key: &SchemaKey, decoder: Decoder, now: Instant) {
        if self.schemas.len() >= SCHEMAS_MAX {
            self.schemas
                .retain(|_, entry| now - entry.looked_up < IDLE_AFTER);
        }
        let entry = Entry {
            decoder: Arc::new(decoder),
            looked_up: now,
        };
        self.schemas.insert(key.clone(), entry);
    }

    pub fn insert_unusable(&mut self, key: &SchemaKey, now: Instant) {
        if self.unusable.insert(key.clone()) {
            self.unusable_since.push_back((key.clone(), now));
        }
        self.forget_unusable(now);
    }

    fn forget_unusable(&mut self, now: Instant) {
        while let Some((key, since)) = self.unusable_since.front()
            && (now - *since >= UNUSABLE_FOR || self.unusable.len() > UNUSABLE_MAX)
        {
            self.unusable.remove(key);
            self.unusable_since.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::SchemaType;
    use crate::schema::tests::key;

    fn decoder() -> Decoder {
        Decoder::new(SchemaType::Json, "{}", &[]).unwrap()
    }

    #[test]
    fn an_unusable_id_is_asked_for_again_after_a_while() {
        let (mut cache, start) = (Cache::default(), Instant::now());
        cache.insert_unusable(&key(7), start);
        let halfway = start + UNUSABLE_FOR / 2;
        assert_eq!(cache.look_up(&key(7), halfway), Standing::Unusable);
        assert_eq!(
            cache.look_up(&key(7), start + UNUSABLE_FOR),
            Standing::Missing
        );
    }

    #[test]
    fn a_flood_of_unusable_ids_is_bounded_and_evicts_no_schema() {
        let (mut cache, now) = (Cache::default(), Instant::now());
        cache.insert(&key(1), decoder(), now);
        (2..30_000).for_each(|id| cache.insert_unusable(&key(id), now));
        assert_eq!(cache.unusable.len(), UNUSABLE_MAX);
        assert_eq!(cache.look_up(&key(1), now), Standing::Usable);
    }

    #[test]
    fn a_full_cache_drops_only_idle_schemas() {
        let (mut cache, start) = (Cache::default(), Instant::now());
        (0..SCHEMAS_MAX as u32).for_each(|id| cache.insert(&key(id), decoder(), start));
        cache.look_up(&key(5), start + IDLE_AFTER / 2);
        cache.insert(&key(5_000), decoder(), start + IDLE_AFTER);
        assert_eq!(cache.schemas.len(), 2);
        assert!(cache.decoder(&key(5)).is_some());
    }
}
