//! Numbers and sets of numbers as bits, the highest first. `None` means cut short or malformed.

use bitstream_io::{BigEndian, BitRead, BitReader, BitWrite, BitWriter};

/// The bits of a number's groups, unless a field says otherwise. Each begins with a flag that
/// another follows, so these are LEB128.
pub const BYTE_GROUPS: u32 = 8;
/// For a field that gives another's width.
pub const WIDTH_BITS: u32 = 6;
const IN_MEMORY: &str = "the value fits its width, and memory takes any write";

/// The most that `count` ascending numbers below `span` take, as gaps in a Rice code. It is at
/// most `span`, and at most 2 + log2(span / count) for each number.
#[inline]
pub fn bits_for_set(count: u64, span: u64) -> u64 {
    let shift = rice_shift(count, span);
    count * u64::from(1 + shift) + (span.saturating_sub(count) >> shift) * count.min(1)
}

#[inline]
fn rice_shift(count: u64, span: u64) -> u32 {
    (span.saturating_sub(count) / count.max(1)).max(1).ilog2()
}

pub fn bits_for_number(number: u64, group: u32) -> u64 {
    u64::from(width_of(number).max(1).div_ceil(group - 1) * group)
}

pub fn width_of(number: u64) -> u32 {
    u64::BITS - number.leading_zeros()
}

pub struct Writer {
    out: BitWriter<Vec<u8>, BigEndian>,
    len: u64,
}

impl Writer {
    pub fn new() -> Self {
        Self {
            out: BitWriter::new(Vec::new()),
            len: 0,
        }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn bits(&mut self, width: u32, value: u64) {
        self.out.write_var(width, value).expect(IN_MEMORY);
        self.len += u64::from(width);
    }

    pub fn flag(&mut self, is_set: bool) {
        self.bits(1, is_set.into());
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.bits(8, byte.into()));
    }

    pub fn number(&mut self, number: u64) {
        self.number_in(BYTE_GROUPS, number);
    }

    pub fn number_in(&mut self, group: u32, mut number: u64) {
        loop {
            let low = number % (1 << (group - 1));
            number >>= group - 1;
            self.flag(number > 0);
            self.bits(group - 1, low);
            if number == 0 {
                return;
            }
        }
    }

    /// Ascending numbers below `span`: their count, the code's parameter, and the gaps.
    pub fn set(&mut self, members: impl ExactSizeIterator<Item = u64>, span: u64) {
        let count = members.len() as u64;
        self.number(count);
        if count == 0 {
            return;
        }
        let (shift, mut next) = (rice_shift(count, span), 0);
        self.bits(WIDTH_BITS, shift.into());
        for member in members {
            let gap = member - next;
            (self.out.write_unary::<1>((gap >> shift) as u32)).expect(IN_MEMORY);
            self.len += (gap >> shift) + 1;
            self.bits(shift, gap % (1 << shift));
            next = member + 1;
        }
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.out.byte_align().expect(IN_MEMORY);
        self.out.into_writer()
    }
}

pub struct Reader<'a> {
    input: BitReader<&'a [u8], BigEndian>,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let input = BitReader::new(bytes);
        Self { input }
    }

    pub fn is_empty(&mut self) -> bool {
        self.input.reader().is_some_and(|rest| rest.is_empty())
    }

    pub fn bits(&mut self, width: u32) -> Option<u64> {
        self.input.read_var(width).ok()
    }

    pub fn flag(&mut self) -> Option<bool> {
        self.input.read_bit().ok()
    }

    pub fn width(&mut self) -> Option<u32> {
        self.bits(WIDTH_BITS).map(|width| width as u32)
    }

    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.input.read_bytes(&mut bytes).ok().map(|()| bytes)
    }

    pub fn number(&mut self) -> Option<u64> {
        self.number_in(BYTE_GROUPS)
    }

    /// Of at most 63 bits.
    pub fn number_in(&mut self, group: u32) -> Option<u64> {
        let mut number = 0;
        for shift in (0..63).step_by(group as usize - 1) {
            let has_more = self.flag()?;
            number |= self.bits(group - 1)? << shift;
            if !has_more {
                return Some(number);
            }
        }
        None
    }

    pub fn set(&mut self, span: u64) -> Option<Vec<u64>> {
        let count = self.number()?;
        let shift = if count > 0 { self.width()? } else { 0 };
        // Each member takes a bit at least, so a false count runs out of input before memory.
        let (mut members, mut next) = (Vec::new(), 0u64);
        for _ in 0..count {
            let high = u64::from(self.input.read_unary::<1>().ok()?).checked_mul(1 << shift)?;
            let member = next.checked_add(high | self.bits(shift)?)?;
            next = (member < span).then(|| member + 1)?;
            members.push(member);
        }
        Some(members)
    }
}
