//! The shape of a batch. The OpenAPI document and the encoder's member names both come from here,
//! and the compiler names any member that the encoder does not write.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::engine::Refused;

/// Gives each member a constant of its name: a comma, the name in quotes and a colon.
macro_rules! objects {
    ($($(#[$attribute:meta])* $object:ident {
        $($(#[$($about:tt)*])* $member:ident: $type:ident $(<$of:ident>)?,)*
    })*) => {$(
        #[derive(ToSchema)]
        $(#[$attribute])*
        pub struct $object {
            $($(#[$($about)*])* pub $member: $type $(<$of>)?,)*
        }

        #[expect(non_upper_case_globals)]
        impl $object {
            $(pub(super) const $member: &[u8] = concat!(",\"", stringify!($member), "\":").as_bytes();)*
        }
    )*};
}

type Refusals = Vec<RefusedReceipt>;

objects! {
    #[expect(dead_code, reason = "the encoder writes it without building it")]
    Batch {
        /// Stands for the batch's records that have no answer yet. Null when there are no records.
        #[schema(required)]
        receipt: Option<String>,
        lease_ms: u64,
        /// The route of its records. Present where the config has routes.
        #[schema(nullable = false)]
        route: Option<String>,
        /// Why it has fewer records than `min_records`, unless there were no more to lend.
        #[schema(nullable = false, pattern = "^(max_per_lane|max_bytes|max_rate|buffer)$")]
        limited_by: Option<String>,
        records: Vec<Record>,
        /// Present when the receive carried `ack`.
        #[schema(value_type = Option<Vec<RefusedReceipt>>, nullable = false)]
        refused: Option<Refusals>,
    }

    #[expect(dead_code, reason = "the encoder writes it without building it")]
    Record {
        receipt: String,
        topic: String,
        partition: i32,
        offset: i64,
        /// Milliseconds since 1970, or -1 if the record has none.
        timestamp: i64,
        /// Counts this record's deliveries in this ownership.
        attempt: u32,
        /// How often it has been charged with a failure, across restarts and moves.
        failures: u32,
        /// In `delivery.key_format`. Null is Kafka's null.
        key: Value,
        #[schema(nullable = false)]
        key_encoding: Option<Encoding>,
        #[schema(nullable = false)]
        key_schema_id: Option<u32>,
        /// In place of the id, where a header names the schema so.
        #[schema(nullable = false)]
        key_schema_guid: Option<String>,
        /// In `delivery.value_format`. Null is Kafka's null.
        value: Value,
        #[schema(nullable = false)]
        value_encoding: Option<Encoding>,
        #[schema(nullable = false)]
        value_schema_id: Option<u32>,
        #[schema(nullable = false)]
        value_schema_guid: Option<String>,
        headers: Vec<Header>,
    }

    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    Header {
        name: String,
        name_encoding: Option<Encoding>,
        value: Option<String>,
        /// The encoding of `value`.
        encoding: Option<Encoding>,
    }
}

/// The field beside it holds base64, whatever the configured format.
#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(try_from = "String")]
#[schema(rename_all = "lowercase")]
pub enum Encoding {
    Base64,
}

impl TryFrom<String> for Encoding {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        (name == "base64")
            .then_some(Self::Base64)
            .ok_or("the only encoding is \"base64\"")
    }
}

#[derive(Serialize, ToSchema)]
pub struct RefusedReceipt {
    receipt: String,
    /// `stale`: that ownership has ended. `expired`: too late. `out_of_order`: an earlier record of its lane went back.
    #[schema(pattern = "^(stale|expired|out_of_order)$")]
    reason: &'static str,
}

pub fn describe(refused: Refused) -> Vec<RefusedReceipt> {
    let refused = refused.into_iter();
    refused
        .map(|(receipt, why)| RefusedReceipt {
            receipt: receipt.to_string(),
            reason: why.name(),
        })
        .collect()
}
