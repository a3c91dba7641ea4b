//! JSON text to a CEL value, in one pass.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::fmt;

use cel::common::types::{
    CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString, CelUInt,
};
use cel::common::value::Val;
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

/// Of an object, it keeps only `members`, if they are given.
pub fn parse(text: &[u8], members: Option<&BTreeSet<String>>) -> Option<Box<dyn Val>> {
    let mut parser = serde_json::Deserializer::from_slice(text);
    let value = Builder(members).deserialize(&mut parser).ok()?;
    parser.end().ok().map(|()| value)
}

struct Builder<'a>(Option<&'a BTreeSet<String>>);

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> DeserializeSeed<'de> for Builder<'_> {
    type Value = Box<dyn Val>;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Self::Value, D::Error> {
        input.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Builder<'_> {
    type Value = Box<dyn Val>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E: Error>(self) -> Result<Self::Value, E> {
        Ok(Box::new(CelNull))
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<Self::Value, E> {
        Ok(Box::new(CelBool::from(value)))
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<Self::Value, E> {
        Ok(Box::new(CelInt::from(value)))
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<Self::Value, E> {
        match i64::try_from(value) {
            Ok(value) => self.visit_i64(value),
            Err(_) => Ok(Box::new(CelUInt::from(value))),
        }
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<Self::Value, E> {
        Ok(Box::new(CelDouble::from(value)))
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<Self::Value, E> {
        Ok(Box::new(CelString::from(value.to_owned())))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut input: A) -> Result<Self::Value, A::Error> {
        let items = std::iter::from_fn(|| input.next_element_seed(Builder(None)).transpose());
        Ok(Box::new(CelList::from(
            items.collect::<Result<Vec<_>, _>>()?,
        )))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut input: A) -> Result<Self::Value, A::Error> {
        let mut members = HashMap::new();
        while let Some(Name(name)) = input.next_key()? {
            if self.0.is_none_or(|wanted| wanted.contains(&*name)) {
                let value = input.next_value_seed(Builder(None))?;
                members.insert(CelMapKey::from(name.into_owned()), value);
            } else {
                input.next_value::<IgnoredAny>()?;
            }
        }
        Ok(Box::new(CelMap::from(members)))
    }
}
