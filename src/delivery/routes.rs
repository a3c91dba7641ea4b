//! What delivery keeps for each route, and what the engine is told of it.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::body::{Codec, PIECE_GROWTH_BYTES};
use super::sieve::Sieve;
use crate::config::{self, Config};
use crate::engine::{self, DeadLetterSettings, Filter, RetrySettings, RouteSettings, Settings};
use crate::metrics::Metrics;

/// Until a batch has shown otherwise, a schema is taken to make this much JSON of each byte.
const FIRST_GROWTH: usize = 64;

pub struct Route {
    pub codec: Arc<Codec>,
    /// How many bytes of JSON each byte of the last batch made.
    growth: AtomicUsize,
}

impl Route {
    /// The most bytes of records whose JSON is likely to fit one piece of a body.
    pub fn piece_bytes(&self) -> usize {
        match self.growth.load(Relaxed) {
            growth @ 2.. if self.codec.uses_schemas() => PIECE_GROWTH_BYTES / (growth - 1),
            _ => usize::MAX,
        }
    }

    pub fn note_growth(&self, growth: usize) {
        self.growth.store(growth, Relaxed);
    }
}

pub fn open(config: &Config, metrics: &Arc<Metrics>) -> anyhow::Result<(Vec<Route>, Settings)> {
    let codecs = Codec::for_each_route(config, metrics)?;
    let routes = Vec::from_iter(codecs.into_iter().map(|codec| Route {
        codec: Arc::new(codec),
        growth: AtomicUsize::new(FIRST_GROWTH),
    }));
    let each = config.routes.iter().zip(&routes);
    let settings = Settings {
        routes: each
            .map(|(route, it)| settings_of(route, &it.codec))
            .collect(),
        buffer_bytes: config.delivery.buffer_bytes,
        commit_interval: config.commit.interval,
        has_overflow_topic: config.commit.overflow_topic.is_some(),
        is_transactional: config.commit.transactional,
        // Seeded by the operating system: every pod has the same pid, and may have the same clock.
        seed: RandomState::new().hash_one(()),
    };
    Ok((routes, settings))
}

fn settings_of(route: &config::Route, codec: &Arc<Codec>) -> RouteSettings {
    let config::Route {
        delivery,
        retry,
        dead_letter,
        ..
    } = route;
    let sieve = |it| Arc::new(Sieve::new(&route.name, it, codec.clone())) as Arc<dyn Filter>;
    RouteSettings {
        topics: route.topics.clone(),
        ordering: match delivery.ordering {
            config::Ordering::Key => engine::Ordering::Key,
            config::Ordering::Partition => engine::Ordering::Partition,
            config::Ordering::None => engine::Ordering::None,
        },
        retry: RetrySettings {
            min_delay: retry.min_delay,
            max_delay: retry.max_delay,
            delays: retry.delays.clone(),
        },
        dead_letter: dead_letter.topic.as_ref().map(|_| DeadLetterSettings {
            max_failures: dead_letter.max_failures,
            burst: dead_letter.burst,
        }),
        schemas_of: codec.schemas_of(),
        filter: delivery.filter.clone().map(sieve),
        max_rate: delivery.max_rate,
        delay: delivery.delay,
        max_pushes: route.push.concurrency_max(),
    }
}
