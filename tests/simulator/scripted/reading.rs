//! Leader epochs, and stretches of a log that cannot be read.

use pillion::engine::{Obstacle, ObstacleKind, Stream};
use pillion::record::Position;

use super::{Script, id};

#[test]
fn a_skip_across_an_election_reads_on_and_commits_under_the_new_epoch() {
    let mut script = Script::new("ab");
    script.ack_all();
    let (kind, detail) = (ObstacleKind::Damaged(2), "bad checksum".into());
    (script.engine).handle_obstacle(Stream::First, &id(0), Some(Obstacle { kind, detail }));
    let end = Position {
        offset: 12,
        leader_epoch: Some(3),
    };

    (script
        .engine
        .handle_skip_unreadable(script.now, &id(0), 2, end))
    .unwrap();
    assert_eq!(script.engine.reads(Stream::First)[0].from, Some(end));
    let commit = script.next_commit().unwrap();
    assert_eq!((commit.offset, commit.leader_epoch), (12, Some(3)));
}

#[test]
fn a_damaged_leader_epoch_lasts_no_longer_than_its_batch() {
    let mut script = Script::new("a");
    script.feed_at_epoch(0, 1, "b", 1 << 24);
    script.feed_at_epoch(0, 2, "c", 1);
    script.ack_all();
    let commit = script.next_commit().unwrap();
    assert_eq!((commit.offset, commit.leader_epoch), (3, Some(1)));
}
