//! The two texts that leave the engine and come back: receipts and commit metadata.

use std::sync::LazyLock;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use pillion::engine::metadata::{
    self, ClusterId, DEFAULT_LIMIT, Kept, Metadata, Origin, Owner, Pointer, Suspect, TopicId,
};
use pillion::engine::{Head, HeadKind, KeyHash, Note, Progress, Receipt};
use proptest::collection::vec;
use proptest::prelude::*;
use regex_lite::Regex;

use crate::broker::progress;

const TOPIC: TopicId = TopicId([1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16]);

fn decode(offset: i64, text: impl AsRef<[u8]>) -> Option<Metadata> {
    Metadata::decode(offset, text.as_ref())
}

fn ours(progress: Progress) -> Metadata {
    let (cluster, topic) = (ClusterId(0xa1b2_c3d4), TOPIC);
    Metadata {
        origin: Origin { cluster, topic },
        progress,
        ..Metadata::at(0)
    }
}

/// Brokers hold texts like these. Add to them, and never change one.
#[test]
fn format_1_samples_are_read_exactly() {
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
    for (topic, progress, text) in samples {
        let read = decode(progress.offset, text).unwrap();
        assert_eq!((read.origin.topic, read.progress), (topic, progress));
        assert_eq!((read.origin.cluster, read.owner), Default::default());
    }
}

/// The same goes for these.
#[test]
fn format_2_samples_are_read_and_written_exactly() {
    use HeadKind::*;
    let key = |key: &str| KeyHash::of(key.as_bytes()).prefix(KeyHash::BITS);
    assert_eq!(
        key(""),
        0x2d06_8005_38d3,
        "the start of XXH3's published hash"
    );
    let stuck = Head {
        key: key("customer-7"),
        note: Note {
            failures: 3,
            due_ms: 1_800_000_000_000,
            followers: 1_500,
        },
        ..Head::new(42, From)
    };
    let after = Head {
        key: key("customer-9"),
        ..Head::new(41, After)
    };
    let singles = || {
        [42, 45, 46]
            .map(|offset| Head::new(offset, Single))
            .to_vec()
    };
    let suspect = Some(Suspect {
        offset: 45,
        failures: 2,
    });
    let samples = [
        (
            ours(Progress::at(42)),
            "pillion2:AQIDBAUGBwgJCgsMDQ4PEKGyw9QAAAAAJ_Phig",
        ),
        (
            ours(Progress::new(singles(), 50, 0)),
            "pillion2:AQIDBAUGBwgJCgsMDQ4PEKGyw9QACAMHVAAAANIvTO0",
        ),
        (
            ours(Progress::new(
                vec![stuck, Head::new(4_000, InOrder)],
                5_000,
                48,
            )),
            "pillion2:AQIDBAUGBwgJCgsMDQ4PEKGyw9QA3iYCLgBe6pw--oILCmXAAAAAAAAAQIRYMBQeOFYmgD3cgABEZpa0",
        ),
        (
            ours(Progress::new(vec![after, stuck], 5_000, 12)),
            "pillion2:AQIDBAUGBwgJCgsMDQ4PEKGyw9QA3iYCLgAgAcZFf98AgIRYMBQeOFYmgD3cgACBxRAA",
        ),
        (
            ours(progress(42, &[(43, 45), (50, 350)])),
            "pillion2:AQIDBAUGBwgJCgsMDQ4PEKGyw9QAAAACiS5qANZLdtc",
        ),
        (
            Metadata {
                owner: Owner {
                    is_running: true,
                    deaths: 3,
                    suspect,
                },
                ..ours(Progress::new(singles(), 47, 0))
            },
            "pillion2:AQIDBAUGBwgJCgsMDQ4PEKGyw9TDAwIFAwE4AAAAhv-7sw",
        ),
        (
            Metadata {
                pointer: Some(Pointer {
                    is_second_key: true,
                    checksum: 0x0102_0304,
                    parts: vec![(2, 300), (0, 7)],
                }),
                ..ours(Progress::at(42))
            },
            "pillion2:AQIDBAUGBwgJCgsMDQ4PEKGyw9QgggECAwQCrAIAByW1tqE",
        ),
    ];
    for (metadata, text) in samples {
        assert_eq!(
            metadata.encode(DEFAULT_LIMIT),
            (text.into(), Kept::Everything)
        );
        assert_eq!(decode(42, format!("{text}....")).as_ref(), Some(&metadata));
        assert_eq!(decode(42, text), Some(metadata));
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
        good.replace("pillion1", "pillion3"),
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
    use HeadKind::*;
    let length = || prop_oneof![1..4_i64, 1..20_000_i64, 1..1_i64 << 50];
    let note = (
        0..9_u32,
        prop_oneof![Just(0), 1 << 40..(1_u64 << 40) + 9_000],
        0..99_u64,
    );
    let kind = prop::sample::select(&[Single, InOrder, From, After]);
    let head = (length(), kind, 1..1_u64 << 48, prop::option::of(note));
    let parts = (
        0..1_i64 << 60,
        vec(head, 0..40),
        length(),
        vec((length(), length()), 0..9),
    );
    parts.prop_map(|(mut end, heads, to_frontier, ranges)| {
        let heads = heads.into_iter().map(|(gap, kind, key, note)| {
            end += gap;
            let (failures, due_ms, followers) = note.unwrap_or_default();
            Head {
                key: key * u64::from(kind != Single),
                note: Note {
                    failures,
                    due_ms,
                    followers,
                },
                ..Head::new(end, kind)
            }
        });
        let heads = Vec::from_iter(heads);
        let hash_bits = KeyHash::BITS * u32::from(!heads.is_empty());
        let mut progress = Progress::new(heads, end + 1 + to_frontier, hash_bits);
        for (gap, length) in ranges {
            progress.push(progress.end() + gap..progress.end() + gap + length);
        }
        progress
    })
}

/// What a commit must never get wrong: which records have settled.
fn outline(progress: &Progress) -> impl PartialEq + std::fmt::Debug {
    let heads = Vec::from_iter(progress.heads.iter().map(|head| (head.offset, head.kind)));
    (
        progress.offset,
        progress.frontier,
        heads,
        progress.settled.clone(),
    )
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
    fn metadata_reads_back_with_only_what_it_says_left_out(whole in any_progress(), limit in 0..900_usize) {
        let (text, kept) = ours(whole.clone()).encode(limit);
        prop_assert!(text.len() <= limit && text.is_ascii());
        let read = decode(whole.offset, &text).map_or(Progress::at(whole.offset), |it| it.progress);
        let mut expected = whole.clone();
        if let Kept::Below(end) = kept {
            expected.cut(end);
        }
        prop_assert_eq!(outline(&read), outline(&expected));
        for (read, head) in read.heads.iter().zip(&whole.heads) {
            let has_note = read.note != Note::default() || kept == Kept::Everything;
            prop_assert!(!has_note || read.note.failures == head.note.failures);
            prop_assert!(!has_note || read.note.due_ms >= head.note.due_ms, "never early");
        }
    }

    #[test]
    fn with_room_to_spare_nothing_is_left_out(whole in any_progress()) {
        let metadata = ours(whole.clone());
        prop_assert_eq!(decode(whole.offset, metadata.encode(DEFAULT_LIMIT).0), Some(metadata));
        let (bytes, checksum, _) = metadata::write_snapshot(&whole);
        let pointer = Pointer { is_second_key: false, checksum, parts: Vec::new() };
        prop_assert_eq!(metadata::read_snapshot(whole.offset, &pointer, &bytes[1..]), None);
        prop_assert_eq!(metadata::read_snapshot(whole.offset, &pointer, &bytes), Some(whole));
    }

    #[test]
    fn damaged_metadata_and_another_offsets_are_ignored(
        progress in any_progress(),
        place: prop::sample::Index,
        flip in 1..=u8::MAX,
        shift in 1..i64::from(u32::MAX),
    ) {
        let offset = progress.offset;
        let mut text = ours(progress).encode(DEFAULT_LIMIT).0.into_bytes();
        prop_assert_eq!(decode(offset ^ shift, &text), None);
        prop_assert_eq!(decode(offset, &text[..place.index(text.len())]), None);
        *place.get_mut(&mut text) ^= flip;
        prop_assert_eq!(decode(offset, &text), None);
    }

    #[test]
    fn whatever_decodes_is_in_order(offset: i64, bytes in vec(0..0x90_u8, 0..40), format in "pillion[12]") {
        let text = sealed(offset, &bytes).replace("pillion1", &format);
        if let Some(Metadata { progress, .. }) = decode(offset, text) {
            let heads = progress.heads.iter().map(Head::start);
            let ranges = progress.settled.iter().flat_map(|it| [it.start, it.end]);
            prop_assert!([offset].into_iter().chain(heads).chain([progress.frontier]).chain(ranges).is_sorted());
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
