//! Whether this member could join the group, and where it would begin.

use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaResult, RDKafkaErrorCode};

use super::{Inspection, TIMEOUT, Verdict};
use crate::config::Protocol;
use crate::kafka::ffi::admin::{self, GroupDescription};
use crate::kafka::lookup;
use crate::record::PartitionId;

const COORDINATOR_RETRY_DELAY: Duration = Duration::from_millis(200);

impl Inspection<'_> {
    pub fn group(&mut self, partitions: &[PartitionId]) {
        let name = &self.config.kafka.group;
        let subject = format!("group {name}");
        if self.config.kafka.protocol == Protocol::Consumer
            && let Ok(false) = lookup::speaks_kip_848(self.security, self.config)
        {
            return self.note(Verdict::Failure, &subject, lookup::NEEDS_KAFKA_4);
        }
        match self.describe(name) {
            Ok(group) if group.access.read => {
                let (verdict, text) = self.fit(&group);
                self.note(verdict, &subject, text);
                if let Err(error) = self.commits(partitions) {
                    self.note(Verdict::Failure, "commits", error);
                }
            }
            Ok(_) | Err(RDKafkaErrorCode::GroupAuthorizationFailed) => {
                let text = "the ACLs deny this client; grant it Read on the group";
                self.note(Verdict::Failure, &subject, text);
            }
            Err(code) => self.note(Verdict::Failure, &subject, code),
        }
    }

    /// A cluster's first group request makes it create and load its offsets topic.
    fn describe(&self, name: &str) -> Result<GroupDescription, RDKafkaErrorCode> {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            match admin::describe_group(self.client.client(), None, name, TIMEOUT) {
                Err(
                    RDKafkaErrorCode::CoordinatorLoadInProgress
                    | RDKafkaErrorCode::CoordinatorNotAvailable
                    | RDKafkaErrorCode::NotCoordinator,
                ) if Instant::now() < deadline => std::thread::sleep(COORDINATOR_RETRY_DELAY),
                described => return described,
            }
        }
    }

    fn fit(&self, group: &GroupDescription) -> (Verdict, String) {
        let kafka = &self.config.kafka;
        let (state, members, assignor) = (&group.state, group.member_ids.len(), &*group.assignor);
        if members == 0 {
            return (Verdict::Ok, "has no members".into());
        }
        let protocol = match group.is_classic {
            true => Protocol::Classic,
            false => Protocol::Consumer,
        };
        let facts = format!(
            "{state}, members: {members}, protocol: {}, assignor: {assignor}",
            protocol.name()
        );
        let are_both_classic = group.is_classic && kafka.protocol == Protocol::Classic;
        // A group in the middle of a rebalance names no assignor.
        if !are_both_classic || assignor.is_empty() || assignor == kafka.assignor {
            return (Verdict::Ok, facts);
        }
        let remedy = match assignor {
            "cooperative-sticky" | "range" | "roundrobin" => {
                format!("set kafka.assignor = {assignor:?}")
            }
            _ => "move the members to one that kafka.assignor offers, or stop them first".into(),
        };
        let ours = &kafka.assignor;
        let text =
            format!("{facts}. It admits {ours} only if every member offers that too; {remedy}");
        (Verdict::Failure, text)
    }

    fn commits(&mut self, partitions: &[PartitionId]) -> KafkaResult<()> {
        let commits = lookup::commits(&self.client, partitions)?;
        // One leaderless partition fails this lookup, and the commits are still worth showing.
        let ends = lookup::positions(&self.client, partitions, Offset::End);
        let ends = ends.unwrap_or_default();
        for id in partitions {
            let commit = commits
                .get(id)
                .map(|commit| commit.metadata.progress.offset);
            let text = match (commit, ends.get(id).map(|end| end.offset)) {
                (Some(at), Some(end)) => format!("committed {at}, end {end}, lag {}", end - at),
                (Some(at), None) => format!("committed {at}"),
                (None, Some(end)) => format!("no commit, end {end}"),
                (None, None) => "no commit".into(),
            };
            self.note(Verdict::Ok, &format!("partition {id}"), text);
        }
        Ok(())
    }
}
