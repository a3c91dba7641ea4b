//! Numbers in a request.

use std::fmt;
use std::time::Duration;

use serde::de::{self, Unexpected, Visitor};
use serde::{Deserialize, Deserializer};
use utoipa::openapi::schema::{Object, ObjectBuilder, SchemaType, Type};
use utoipa::openapi::{KnownFormat, SchemaFormat};

/// A whole number within limits, which its schema states too.
#[derive(Clone, Copy)]
pub struct Bounded<const MIN: i64, const MAX: i64>(pub i64);

impl<const MIN: i64, const MAX: i64> Bounded<MIN, MAX> {
    pub fn count(self) -> usize {
        self.0 as usize
    }

    pub fn millis(self) -> Duration {
        Duration::from_millis(self.0 as u64)
    }

    pub fn required() -> Object {
        let format = SchemaFormat::KnownFormat(KnownFormat::Int64);
        let integer = ObjectBuilder::new()
            .schema_type(Type::Integer)
            .format(Some(format));
        integer.minimum(Some(MIN)).maximum(Some(MAX)).build()
    }

    pub fn optional() -> Object {
        let mut schema = Self::required();
        schema.schema_type = SchemaType::from_iter([Type::Integer, Type::Null]);
        schema
    }
}

impl<'de, const MIN: i64, const MAX: i64> Deserialize<'de> for Bounded<MIN, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_i64(Self(MIN))
    }
}

impl<const MIN: i64, const MAX: i64> Visitor<'_> for Bounded<MIN, MAX> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a whole number from {MIN} to {MAX}")
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Self, E> {
        match i64::try_from(number) {
            Ok(number) => self.visit_i64(number),
            Err(_) => Err(E::invalid_value(Unexpected::Unsigned(number), &self)),
        }
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Self, E> {
        let is_within = (MIN..=MAX).contains(&number);
        is_within
            .then_some(Self(number))
            .ok_or_else(|| E::invalid_value(Unexpected::Signed(number), &self))
    }

    /// Some languages write 30000 as 30000.0.
    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Self, E> {
        match number.fract() == 0.0 && number.abs() < 2f64.powi(53) {
            true => self.visit_i64(number as i64),
            false => Err(E::invalid_value(Unexpected::Float(number), &self)),
        }
    }
}
