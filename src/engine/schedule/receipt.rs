//! Receipts to text and back: `PROCESS-LEASE` for a batch, `PROCESS-LEASE-INDEX` for a record.

use std::fmt;
use std::str::FromStr;

/// Names one batch, or one delivery of one record. Formatted while encoding, never stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Receipt {
    /// Random, so that a receipt from before a restart is stale.
    pub(super) process: u64,
    pub(in crate::engine) lease: u64,
    pub(in crate::engine) record: Option<u32>,
}

const PROCESS_DIGITS: usize = 12;

impl Receipt {
    pub(super) const PROCESSES: u64 = 1 << (4 * PROCESS_DIGITS);
    /// Every text that parses matches this, and the other way round.
    pub const PATTERN: &str = "^[0-9a-f]{12}-[1-9][0-9]{0,17}(-(0|[1-9][0-9]{0,8}))?$";

    /// The receipt of this batch's record at `index`.
    pub fn for_record(self, index: u32) -> Self {
        Self {
            record: Some(index),
            ..self
        }
    }

    /// Whether `other` is this batch's receipt, or that of one of its `records`.
    pub fn covers(self, other: Self, records: usize) -> bool {
        (self.process, self.lease) == (other.process, other.lease)
            && other.record.is_none_or(|index| (index as usize) < records)
    }

    /// Sorts receipts in lending order, each batch's after those of its records.
    pub fn place(self) -> (u64, u32) {
        (self.lease, self.record.unwrap_or(u32::MAX))
    }
}

impl fmt::Display for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:0PROCESS_DIGITS$x}-{}", self.process, self.lease)?;
        self.record.map_or(Ok(()), |index| write!(f, "-{index}"))
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "this is not a receipt; send the `receipt` of a batch or a record exactly as it was received"
)]
pub struct MalformedReceipt;

impl FromStr for Receipt {
    type Err = MalformedReceipt;

    fn from_str(text: &str) -> Result<Self, MalformedReceipt> {
        parse(text.as_bytes()).ok_or(MalformedReceipt)
    }
}

fn parse(text: &[u8]) -> Option<Receipt> {
    let (process, rest) = text.split_at_checked(PROCESS_DIGITS)?;
    let mut numbers = rest.strip_prefix(b"-")?.splitn(2, |&byte| byte == b'-');
    let receipt = Receipt {
        process: number(process, 16)?,
        lease: decimal(numbers.next()?, 18).filter(|&lease| lease > 0)?,
        record: match numbers.next() {
            Some(index) => Some(decimal(index, 9)? as u32),
            None => None,
        },
    };
    Some(receipt)
}

/// Only the one spelling that `Display` gives, so that a refusal echoes what was sent.
fn decimal(digits: &[u8], most: usize) -> Option<u64> {
    let canonical = digits.len() <= most && matches!(digits, [_] | [b'1'..=b'9', ..]);
    canonical.then(|| number(digits, 10))?
}

fn number(digits: &[u8], radix: u64) -> Option<u64> {
    digits.iter().try_fold(0, |value, byte| {
        let digit = u64::from(match byte {
            b'0'..=b'9' => byte - b'0',
            b'a'..=b'f' => byte - b'a' + 10,
            _ => return None,
        });
        (digit < radix).then(|| value * radix + digit)
    })
}
