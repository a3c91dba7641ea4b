//! What 0.1.0 wrote: a topic id and settled ranges.

use super::bits::Reader;
use super::{Metadata, TopicId};

pub const PREFIX: &str = "pillion1:";

pub fn read(offset: i64, bytes: &[u8]) -> Option<Metadata> {
    let mut reader = Reader::new(bytes);
    let mut metadata = Metadata::at(offset);
    metadata.origin.topic = TopicId(reader.array()?);
    let mut end = offset;
    while !reader.is_empty() {
        let mut length = || reader.number().filter(|&length| length > 0);
        let start = end.checked_add_unsigned(length()?)?;
        end = start.checked_add_unsigned(length()?)?;
        metadata.progress.settled.push(start..end);
    }
    Some(metadata)
}
