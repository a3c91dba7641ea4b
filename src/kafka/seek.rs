//! An operator's seek: find each target, move the consumer, and begin new ownerships there.

use std::collections::BTreeMap;

use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;

use super::client::{Client, LOOKUP_TIMEOUT, Native};
use super::group::subscribed_partitions;
use super::offsets::{ids_of, list_at, look_up};
use super::{CommandError, Shared};
use crate::hub::CommitWatch;
use crate::record::PartitionId;
use crate::subscription::Subscription;

pub struct Seek {
    pub topic: String,
    pub partition: Option<i32>,
    pub to: SeekTarget,
}

#[derive(Clone, Copy)]
pub enum SeekTarget {
    Offset(i64),
    Earliest,
    Latest,
    /// Milliseconds since 1970.
    Time(i64),
}

pub struct Sought {
    /// Each partition, its old commit and its new offset.
    pub moved: Vec<(PartitionId, Option<i64>, i64)>,
    pub owned_elsewhere: Vec<PartitionId>,
    pub commit: CommitWatch,
}

pub(super) fn carry_out(
    client: &Client,
    shared: &Shared,
    seek: &Seek,
) -> Result<Sought, CommandError> {
    let topic =
        Subscription::parse(std::slice::from_ref(&seek.topic)).map_err(CommandError::NotOwned)?;
    let mut named = subscribed_partitions(&client.consumer, &topic).map_err(broker_error)?;
    named.retain(|id| seek.partition.is_none_or(|number| number == id.number));
    named.sort();
    if named.is_empty() {
        return Err(CommandError::NotOwned(
            "there is no such topic or partition; see `pillion status`".into(),
        ));
    }
    let snapshot = shared.hub.with(|engine, now| engine.snapshot(now));
    let commits: BTreeMap<_, _> = snapshot
        .partitions
        .into_iter()
        .map(|p| (p.id, p.committed))
        .collect();
    let (owned, owned_elsewhere): (Vec<_>, Vec<_>) =
        named.into_iter().partition(|id| commits.contains_key(id));
    let mut targets = resolve(&client.consumer, &owned, seek.to)?;

    // The engine must follow exactly those partitions that did move, so this waits for every
    // answer. They come from librdkafka's own thread, not from a broker.
    let mut failed = Vec::new();
    if !targets.is_empty() {
        let list = list_at(
            targets
                .iter()
                .map(|(id, offset)| (id, Offset::Offset(*offset))),
        );
        let list = client
            .consumer
            .seek_partitions(list, 10 * LOOKUP_TIMEOUT)
            .map_err(broker_error)?;
        let results = ids_of(&list).into_iter().zip(list.elements());
        failed = results
            .filter_map(|(id, element)| Some((id, element.error().err()?)))
            .collect();
    }
    targets.retain(|(id, _)| failed.iter().all(|(unmoved, _)| unmoved != id));
    let id = shared
        .hub
        .with(|engine, now| engine.handle_seek(now, &targets));
    let commit = CommitWatch {
        hub: shared.hub.clone(),
        id,
    };
    for (id, to) in &targets {
        tracing::warn!(partition = %id, from = commits[id], to, "an operator moved a partition");
    }
    if let Some((id, error)) = failed.first() {
        return Err(CommandError::Broker(format!(
            "{id} could not be moved ({error}); repeat the call"
        )));
    }
    let moved = targets
        .into_iter()
        .map(|(id, to)| (id.clone(), commits[&id], to))
        .collect();
    Ok(Sought {
        moved,
        owned_elsewhere,
        commit,
    })
}

fn resolve(
    consumer: &Native,
    ids: &[PartitionId],
    to: SeekTarget,
) -> Result<Vec<(PartitionId, i64)>, CommandError> {
    let find = |at| look_up(consumer, ids, at).map_err(broker_error);
    let (starts, ends) = (find(Offset::Beginning)?, find(Offset::End)?);
    let by_time = match to {
        SeekTarget::Time(millis) => find(Offset::Offset(millis.max(0)))?,
        _ => BTreeMap::new(),
    };
    let targets = ids.iter().map(|id| {
        let unknown = || CommandError::Broker(format!("the broker did not say where {id} begins and ends; repeat the call"));
        let (&start, &end) = starts.get(id).zip(ends.get(id)).ok_or_else(unknown)?;
        let target = match to {
            SeekTarget::Earliest => start,
            SeekTarget::Latest => end,
            SeekTarget::Time(_) => by_time.get(id).copied().unwrap_or(end),
            SeekTarget::Offset(offset) if (start..=end).contains(&offset) => offset,
            SeekTarget::Offset(offset) => {
                let message = format!("offset {offset} is outside {id}; choose one from {start} to {end}. Nothing was moved");
                return Err(CommandError::OutOfRange(message));
            }
        };
        Ok((id.clone(), target))
    });
    targets.collect()
}

fn broker_error(error: KafkaError) -> CommandError {
    CommandError::Broker(format!(
        "the broker did not answer ({error}); repeat the call"
    ))
}
