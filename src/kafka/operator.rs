//! An operator's calls that need the brokers: a seek, and a skip of what cannot be read. Each asks
//! with a client of its own, and then tells the engine, which the reader follows.

use std::collections::BTreeMap;
use std::sync::Arc;

use rdkafka::Offset;
use rdkafka::error::KafkaError;

use super::client::Visitor;
use super::security::Security;
use super::{fetch, lookup};
use crate::engine::SkipError;
use crate::group::State;
use crate::hub::{CommitWatch, Hub};
use crate::record::{PartitionId, Position};
use crate::subscription::Subscription;

#[derive(Clone)]
pub struct Operator {
    pub hub: Arc<Hub>,
    pub security: Arc<Security>,
}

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

pub enum OperatorError {
    NotOwned(String),
    OutOfRange(String),
    Broker(String),
}

impl Operator {
    pub async fn seek(&self, seek: Seek) -> Result<Sought, OperatorError> {
        if matches!(self.hub.health().state, State::Left | State::Fenced) {
            let cause = "this member is not in the group; see `pillion status`";
            return Err(OperatorError::NotOwned(cause.into()));
        }
        let owned = self.hub.with(|engine, _| engine.owned());
        let (mut named, mut targets) = (self.ask(move |client, _| {
            let named = named_partitions(client, &seek)?;
            let ours = Vec::from_iter(named.iter().filter(|id| owned.contains(id)).cloned());
            Ok((named, resolve(client, &ours, seek.to)?))
        }))
        .await?;

        let (commits, watch) = self.hub.with(|engine, now| {
            targets.retain(|(id, _)| engine.owns(id));
            let partitions = engine.snapshot(now).partitions.into_iter();
            let commits = BTreeMap::from_iter(partitions.map(|it| (it.id, it.committed)));
            (commits, engine.handle_seek(now, &targets))
        });
        named.retain(|id| targets.iter().all(|(moved, _)| moved != id));
        let moved = targets.into_iter().map(|(id, to)| {
            let (from, to) = (commits[&id], to.offset);
            tracing::warn!(partition = %id, from, to, "an operator moved a partition");
            (id, from, to)
        });
        Ok(Sought {
            moved: moved.collect(),
            owned_elsewhere: named,
            commit: CommitWatch::new(&self.hub, watch),
        })
    }

    /// Passes over the stretch that cannot be read from `offset` on, and says where it ends.
    pub async fn skip_unreadable(
        &self,
        id: &PartitionId,
        offset: i64,
    ) -> Result<Result<(i64, CommitWatch), SkipError>, OperatorError> {
        let partition = id.clone();
        let end = (self.ask(move |client, security| {
            let log_end = find(client, std::slice::from_ref(&partition), Offset::End)?;
            let log_end = *log_end.get(&partition).unwrap_or(&Position::at(offset));
            let end = fetch::end_of_unreadable(security, &partition, offset, log_end.offset);
            end.map(|offset| Position { offset, ..log_end })
                .map_err(|cause| {
                    OperatorError::Broker(format!(
                        "cannot find the next readable offset ({cause}); repeat the call"
                    ))
                })
        }))
        .await?;
        let watch =
            (self.hub).with(|engine, now| engine.handle_skip_unreadable(now, id, offset, end));
        Ok(watch.map(|watch| {
            tracing::warn!(partition = %id, from = offset, to = end.offset, "an operator skipped records that cannot be read");
            (end.offset, CommitWatch::new(&self.hub, watch))
        }))
    }

    async fn ask<T: Send + 'static>(
        &self,
        ask: impl FnOnce(&Visitor, &Security) -> Result<T, OperatorError> + Send + 'static,
    ) -> Result<T, OperatorError> {
        let security = self.security.clone();
        let asking = tokio::task::spawn_blocking(move || {
            let client = security.visitor(&security.visitor_settings());
            ask(&*client.map_err(OperatorError::Broker)?, &security)
        });
        asking.await.expect("a panic ends the process")
    }
}

fn named_partitions(client: &Visitor, seek: &Seek) -> Result<Vec<PartitionId>, OperatorError> {
    let topic = Subscription::parse(std::slice::from_ref(&seek.topic));
    let topic = topic.map_err(OperatorError::NotOwned)?;
    let mut named = lookup::subscribed_partitions(client, &topic).map_err(broker_error)?;
    named.retain(|id| seek.partition.is_none_or(|number| number == id.number));
    named.sort();
    if named.is_empty() {
        let cause = "there is no such topic or partition; see `pillion status`";
        return Err(OperatorError::NotOwned(cause.into()));
    }
    Ok(named)
}

fn resolve(
    client: &Visitor,
    ids: &[PartitionId],
    to: SeekTarget,
) -> Result<Vec<(PartitionId, Position)>, OperatorError> {
    let starts = find(client, ids, Offset::Beginning)?;
    let ends = find(client, ids, Offset::End)?;
    let by_time = match to {
        SeekTarget::Time(millis) => find(client, ids, Offset::Offset(millis.max(0)))?,
        _ => BTreeMap::new(),
    };
    let targets = ids.iter().map(|id| {
        let unknown = || OperatorError::Broker(format!("the broker did not say where {id} begins and ends; repeat the call"));
        let (start, &log_end) = starts.get(id).zip(ends.get(id)).ok_or_else(unknown)?;
        let (start, end) = (start.offset, log_end.offset);
        let offset = match to {
            SeekTarget::Earliest => start,
            SeekTarget::Latest => end,
            SeekTarget::Time(_) => by_time.get(id).map_or(end, |found| found.offset),
            SeekTarget::Offset(offset) if (start..=end).contains(&offset) => offset,
            SeekTarget::Offset(offset) => {
                let message = format!("offset {offset} is outside {id}; choose one from {start} to {end}. Nothing was moved");
                return Err(OperatorError::OutOfRange(message));
            }
        };
        // The log holds the offset at the epoch that it has now.
        Ok((id.clone(), Position { offset, ..log_end }))
    });
    targets.collect()
}

fn find(
    client: &Visitor,
    ids: &[PartitionId],
    at: Offset,
) -> Result<BTreeMap<PartitionId, Position>, OperatorError> {
    lookup::positions(client, ids, at).map_err(broker_error)
}

fn broker_error(error: KafkaError) -> OperatorError {
    OperatorError::Broker(format!(
        "the broker did not answer ({error}); repeat the call"
    ))
}
