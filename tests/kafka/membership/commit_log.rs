//! Every commit that a group ever made, from the broker's own `__consumer_offsets`.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Buf;
use rig::{Group, Stored};

#[derive(Clone, Copy, Debug)]
pub struct Commit {
    pub at: SystemTime,
    pub offset: i64,
}

/// Each partition's commits, in the order that the broker took them.
pub fn read(group: &Group) -> BTreeMap<i32, Vec<Commit>> {
    let log = group.topic.kafka.topic_named("__consumer_offsets").read();
    let mut commits = BTreeMap::<_, Vec<_>>::new();
    for (partition, commit) in log.iter().filter_map(|stored| decode(stored, group)) {
        commits.entry(partition).or_default().push(commit);
    }
    commits
}

/// A commit's key is its type (1), group, topic and partition. Its value starts with a version and
/// the offset.
fn decode(stored: &Stored, group: &Group) -> Option<(i32, Commit)> {
    let mut key = stored.record.key.as_deref()?.strip_prefix(&[0, 1])?;
    for name in [&group.name, &group.topic.name] {
        let length = usize::from(key.get_u16());
        key = key
            .strip_prefix(name.as_bytes())
            .filter(|_| length == name.len())?;
    }
    let commit = Commit {
        at: UNIX_EPOCH + Duration::from_millis(stored.timestamp? as u64),
        offset: (&stored.record.value.as_deref()?[2..]).get_i64(),
    };
    Some((key.get_i32(), commit))
}
