//! The two texts that leave the engine and come back: receipts and commit metadata.

use std::sync::LazyLock;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use pillion::engine::Receipt;
use pillion::engine::metadata::{DEFAULT_LIMIT, Progress, TopicId, decode, encode};
use proptest::collection::vec;
use proptest::prelude::*;
use regex_lite::Regex;

use crate::broker::progress;

const TOPIC: TopicId = TopicId([1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16]);

/// Brokers hold texts like these. Add to them, and never change one.
#[test]
fn version_1_samples_are_read_and_written_exactly() {
    let samples = [
        (
            TopicId::default(),
            progress(0, &[]),
            "pillion1:AAAAAAAAAAAAAAAAAAAAAKPByiA",
        ),
        (
            TOPIC,
            progress(42, &[]),
            "pillion1:AQIDBAUGBwgJCgsMDQ4PEFq57Cc",
        ),
        (
            TOPIC,
            progress(42, &[(43, 45), (50, 350)]),
            "pillion1:AQIDBAUGBwgJCgsMDQ4PEAECBawC3q870Q",
        ),
        (
            TOPIC,
            progress(0, &[(1, 50_001)]),
            "pillion1:AQIDBAUGBwgJCgsMDQ4PEAHQhgOV-921",
        ),
        (
            TOPIC,
            progress(1 << 40, &[(1 << 62, i64::MAX)]),
            "pillion1:AQIDBAUGBwgJCgsMDQ4PEICAgICA4P__P___________P6hS8T8",
        ),
    ];
    for (topic_id, mut progress, text) in samples {
        assert_eq!(encode(topic_id, &mut progress, DEFAULT_LIMIT), text);
        assert_eq!(
            decode(progress.offset, text.as_bytes()),
            Some((topic_id, progress))
        );
    }
}

/// Metadata with a true checksum, whatever its ranges say.
fn sealed(offset: i64, ranges: &[u8]) -> String {
    let body = [&TOPIC.0, ranges].concat();
    let checksum = crc32fast::hash(&[&offset.to_be_bytes(), &body[..]].concat());
    let bytes = [&body[..], &checksum.to_be_bytes()].concat();
    format!("pillion1:{}", URL_SAFE_NO_PAD.encode(bytes))
}

#[test]
fn foreign_and_malformed_metadata_is_ignored() {
    let good = sealed(5, &[1, 1]);
    assert!(decode(5, good.as_bytes()).is_some());
    let longest = [0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f];
    for text in [
        String::new(),
        "pillion1:".into(),
        r#"{"host": "billing-0"}"#.into(),
        good.replace("pillion1", "pillion2"),
        format!("{good}=="),
        sealed(5, &[1]),
        sealed(5, &[0, 1]),
        sealed(5, &[1, 0]),
        sealed(5, &[1, 0x80]),
        sealed(5, &[&[1], &longest[..]].concat()),
        sealed(5, &[&[1], &[0x81; 9][..], &[0]].concat()),
    ] {
        assert_eq!(decode(5, text.as_bytes()), None, "{text}");
    }
}

#[test]
fn a_topic_id_differs_only_from_another_known_one() {
    assert!(TOPIC.differs_from(TopicId([9; 16])));
    assert!(!TOPIC.differs_from(TOPIC));
    assert!(!TOPIC.differs_from(TopicId::default()) && !TopicId::default().differs_from(TOPIC));
}

fn any_progress() -> impl Strategy<Value = Progress> {
    let length = || prop_oneof![1..4_i64, 1..20_000_i64, 1..1_i64 << 50];
    (0..1_i64 << 60, vec((length(), length()), 0..40)).prop_map(|(offset, lengths)| {
        let mut end = offset;
        let settled = lengths.into_iter().map(|(gap, length)| {
            end += gap + length;
            end - length..end
        });
        Progress {
            offset,
            settled: settled.collect(),
        }
    })
}

/// Mostly receipts and near misses, which random text would never be.
fn receipt_like() -> impl Strategy<Value = String> {
    prop_oneof![
        Receipt::PATTERN.trim_matches(['^', '$']),
        "[0-9a-f]{12}(-[0-9]{0,20}){0,3}",
        "[0-9a-f]{11}[0-9a-gA+é]{0,2}-[+ ]?[0-9a]{1,3}(-[0-9a]{1,10})?[\n ]?",
        any::<String>(),
    ]
}

proptest! {
    #[test]
    fn metadata_reads_back_as_the_longest_start_that_fits(
        whole in any_progress(),
        topic_id in any::<[u8; 16]>().prop_map(TopicId),
        limit in 0..400_usize,
    ) {
        let mut kept = whole.clone();
        let text = encode(topic_id, &mut kept, limit);
        prop_assert!(text.len() <= limit && text.is_ascii());
        prop_assert!(kept.offset == whole.offset && whole.settled.starts_with(&kept.settled));
        if let Some(next) = whole.settled.get(kept.settled.len()) {
            let mut more = kept.clone();
            more.push(next.clone());
            prop_assert!(encode(topic_id, &mut more, DEFAULT_LIMIT).len() > limit);
        }
        let expected = (limit >= 36).then_some((topic_id, kept));
        prop_assert_eq!(decode(whole.offset, text.as_bytes()), expected);
    }

    #[test]
    fn damaged_metadata_and_another_offsets_are_ignored(
        mut progress in any_progress(),
        place: prop::sample::Index,
        flip in 1..=u8::MAX,
        shift in 1..i64::from(u32::MAX),
    ) {
        let mut text = encode(TOPIC, &mut progress, DEFAULT_LIMIT).into_bytes();
        prop_assert_eq!(decode(progress.offset ^ shift, &text), None);
        prop_assert_eq!(decode(progress.offset, &text[..place.index(text.len())]), None);
        *place.get_mut(&mut text) ^= flip;
        prop_assert_eq!(decode(progress.offset, &text), None);
    }

    #[test]
    fn whatever_decodes_has_ascending_ranges_with_gaps(offset: i64, ranges in vec(any::<u8>(), 0..24)) {
        let decoded = decode(offset, sealed(offset, &ranges).as_bytes());
        let mut end = offset;
        for range in decoded.into_iter().flat_map(|(_, progress)| progress.settled) {
            prop_assert!(end < range.start && range.start < range.end);
            end = range.end;
        }
    }

    #[test]
    fn progress_covers_just_what_was_pushed(mut ranges in vec((0..60_i64, 0..6_i64), 0..12)) {
        ranges.sort_unstable();
        let mut progress = Progress::at(5);
        ranges.iter().for_each(|&(start, length)| progress.push(start..start + length));
        for offset in 0..70 {
            let is_pushed = ranges.iter().any(|&(start, length)| (start..start + length).contains(&offset));
            prop_assert_eq!(progress.covers(offset), offset < 5 || is_pushed);
        }
    }

    #[test]
    fn a_text_is_a_receipt_just_when_it_matches_the_pattern_and_prints_as_itself(text in receipt_like()) {
        static PATTERN: LazyLock<Regex> = LazyLock::new(|| Regex::new(Receipt::PATTERN).unwrap());
        let printed = text.parse::<Receipt>().ok().map(|receipt| receipt.to_string());
        prop_assert_eq!(printed, PATTERN.is_match(&text).then_some(text));
    }

    #[test]
    fn a_records_receipt_reads_back(batch in "[0-9a-f]{12}-[1-9][0-9]{0,17}", index in 0..100_000_u32) {
        let receipt = batch.parse::<Receipt>().unwrap().for_record(index);
        prop_assert_eq!(receipt.to_string().parse(), Ok(receipt));
    }
}
