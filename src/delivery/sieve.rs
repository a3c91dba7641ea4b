//! A route's filter: its expression, over records in its formats.

use std::fmt;
use std::sync::Arc;

use base64::Engine as _;
use prometheus::IntCounter;

use super::body::{Codec, Fields};
use crate::config::Format;
use crate::engine::{Fetched, Filter, Sifted};
use crate::filter::{Decoded, Expression};
use crate::json::BASE64;
use crate::plumbing::Throttle;
use crate::record::{PartitionId, Undecoded};

pub struct Sieve {
    expression: Arc<Expression>,
    codec: Arc<Codec>,
    errors: IntCounter,
    log: Throttle,
}

impl Sieve {
    pub fn new(route: &str, expression: Arc<Expression>, codec: Arc<Codec>) -> Self {
        Self {
            errors: codec
                .metrics
                .filter_errors_total
                .with_label_values(&[route]),
            log: Throttle::default(),
            expression,
            codec,
        }
    }
}

impl Filter for Sieve {
    fn sift(&self, partition: &PartitionId, records: &mut [Fetched]) {
        let (mut fields, mut last_error) = (Fields::new(&self.codec, partition), None);
        for fetched in records {
            let (parts, mut lacks_schema) = (fetched.record.parts(), false);
            let verdict = self.expression.evaluate(partition, &parts, &mut |field| {
                let bytes = parts.field(field)?;
                Some(match self.codec.format(field) {
                    Format::Text => Decoded::Text(str::from_utf8(bytes).ok()?.into()),
                    Format::Base64 => Decoded::Text(BASE64.encode(bytes).into()),
                    Format::Json => Decoded::Json(bytes.into()),
                    Format::Schema => {
                        let mut json = Vec::new();
                        let mut decoded = fields.decode(&mut json, &parts, field);
                        if decoded == Err(Undecoded::NoSchema) {
                            lacks_schema |= fields.lacks_schema(&parts, field);
                            // It may have arrived between the first try and that question.
                            decoded = fields.decode(&mut json, &parts, field);
                        }
                        decoded.ok().map(|_| Decoded::Json(json.into()))?
                    }
                })
            });
            fetched.sifted = match verdict {
                Ok(true) => Sifted::Wanted,
                Ok(false) => Sifted::Unwanted,
                Err(_) if lacks_schema => Sifted::Undecided,
                Err(cause) => {
                    self.errors.inc();
                    last_error = Some((fetched.position.offset, cause));
                    Sifted::Wanted
                }
            };
        }
        if let Some((offset, cause)) = last_error.filter(|_| self.log.allows()) {
            tracing::warn!(%partition, offset, %cause, "delivery.filter cannot judge some records, so they are delivered");
        }
    }
}

impl fmt::Debug for Sieve {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Sieve")
    }
}
