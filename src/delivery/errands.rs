//! Carries out what the engine asks for and cannot do: outputs, dead letters, snapshots and schemas.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::sync::Semaphore;

use super::Lender;
use crate::engine::RouteId;
use crate::hub::Hub;
use crate::kafka::{DeadLetters, Producer, Snapshots};

/// The rest wait in the engine, where they take no more room.
const WRITES_AT_ONCE: usize = 256;
const SCHEMA_FETCHES_AT_ONCE: usize = 8;
/// All routes' codecs share one registry.
pub(super) const ANY_ROUTE: RouteId = RouteId(0);

pub fn spawn(
    hub: &Arc<Hub>,
    producer: Arc<Producer>,
    letters: DeadLetters,
    snapshots: Snapshots,
    lender: Arc<Lender>,
) {
    let (letters, snapshots) = (Arc::new(letters), Arc::new(snapshots));
    run(hub, Hub::next_outputs, move |hub, (id, outputs)| {
        let producer = producer.clone();
        async move {
            let written = producer.write(&outputs).await;
            hub.with(|engine, now| engine.handle_outputs(now, id, written));
        }
    });
    run(hub, Hub::next_letter, move |hub, letter| {
        let letters = letters.clone();
        async move {
            let written = letters.write(&letter).await;
            hub.with(|engine, now| engine.handle_letter(now, letter.ticket, written));
        }
    });
    run(hub, Hub::next_overflow, move |hub, write| {
        let snapshots = snapshots.clone();
        async move {
            let written = snapshots.write(&write).await;
            hub.with(|engine, now| engine.handle_overflow(now, write.id, written));
        }
    });
    tokio::spawn(fetch_schemas(hub.clone(), lender));
}

/// A schema that is cached is answered at once, however many requests hang. Of the others the
/// lowest go first: registries count from 1, so the rest may be data that only looks framed.
async fn fetch_schemas(hub: Arc<Hub>, lender: Arc<Lender>) {
    let places = Arc::new(Semaphore::new(SCHEMA_FETCHES_AT_ONCE));
    let mut uncached = BTreeSet::new();
    loop {
        tokio::select! {
            biased;
            key = hub.clone().next_schema() => match lender.codec(ANY_ROUTE).has_schema(&key) {
                true => hub.with(|engine, now| engine.handle_schema(now, key, Ok(()))),
                false => _ = uncached.insert(key),
            },
            place = places.clone().acquire_owned(), if !uncached.is_empty() => {
                let key = uncached.pop_first().expect("it is not empty");
                let (hub, lender) = (hub.clone(), lender.clone());
                tokio::spawn(async move {
                    let fetched = lender.codec(ANY_ROUTE).fetch_schema(&key).await;
                    hub.with(|engine, now| engine.handle_schema(now, key, fetched));
                    drop(place);
                });
            }
        }
    }
}

/// Takes writes from `next` for ever.
fn run<T, Next, Done>(
    hub: &Arc<Hub>,
    next: fn(Arc<Hub>) -> Next,
    carry_out: impl Fn(Arc<Hub>, T) -> Done + Send + 'static,
) where
    T: 'static,
    Next: Future<Output = T> + Send + 'static,
    Done: Future<Output = ()> + Send + 'static,
{
    let (hub, places) = (hub.clone(), Arc::new(Semaphore::new(WRITES_AT_ONCE)));
    tokio::spawn(async move {
        while let Ok(place) = places.clone().acquire_owned().await {
            let errand = next(hub.clone()).await;
            let done = carry_out(hub.clone(), errand);
            tokio::spawn(async move {
                done.await;
                drop(place);
            });
        }
    });
}
