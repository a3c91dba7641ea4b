//! The binary primitives that Avro and Protobuf share. `None` means cut short or malformed.

use prost_reflect::prost::encoding::encode_varint;

pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn varint(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = *self.0.split_off_first()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                // The tenth byte has room for one bit.
                return (shift < 63 || byte < 2).then_some(value);
            }
        }
        None
    }

    #[inline]
    pub fn signed(&mut self) -> Option<i64> {
        self.varint().map(unzigzag)
    }

    /// A signed number that must not be negative: a length, a count or an index.
    #[inline]
    pub fn size(&mut self) -> Option<usize> {
        self.signed()?.try_into().ok()
    }

    #[inline]
    pub fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[inline]
pub fn unzigzag(value: u64) -> i64 {
    (value >> 1).cast_signed() ^ -(value & 1).cast_signed()
}

pub fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)).cast_unsigned()
}

pub fn put_signed(out: &mut Vec<u8>, value: i64) {
    encode_varint(zigzag(value), out);
}

/// Behind its length, as Avro writes it.
pub fn put_sized(out: &mut Vec<u8>, bytes: &[u8]) {
    put_signed(out, bytes.len() as i64);
    out.extend_from_slice(bytes);
}
