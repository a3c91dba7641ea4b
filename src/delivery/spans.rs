//! Spans for an OpenTelemetry collector. The SDK sends them from a thread of its own, and drops
//! those that its queue has no room for, so nothing waits for the collector.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context as _, ensure};
use opentelemetry::propagation::{Extractor, TextMapPropagator};
use opentelemetry::trace::{Link, SpanBuilder, SpanKind, Status, TraceContextExt, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{self as sdk, SdkTracer, SdkTracerProvider, SpanData};

use super::trace::TraceContext;
use crate::config::Config;
use crate::engine::Batch;
use crate::plumbing::Throttle;

/// A batch's span links to so many of its records' traces. It bounds what the queue can hold.
const LINKS_MAX: usize = 32;
const FLUSH_TIMEOUT: Duration = Duration::from_millis(300);

/// Does nothing unless an endpoint is set.
pub struct Spans(Option<Exporting>);

struct Exporting {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
    group: KeyValue,
}

/// It ends when it is dropped.
pub struct Span(Option<Context>);

/// Logs what the SDK keeps to itself.
#[derive(Debug)]
struct Logged(SpanExporter, Throttle);

impl sdk::SpanExporter for Logged {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let exported = self.0.export(batch).await;
        // The error is left out, since it quotes the endpoint, which may hold a secret.
        if exported.is_err() && self.1.allows() {
            tracing::warn!(
                "the collector does not take spans; OTEL_EXPORTER_OTLP_ENDPOINT must be its OTLP/HTTP address, usually port 4318"
            );
        }
        exported
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.0.set_resource(resource);
    }
}

impl Spans {
    pub fn from_environment(config: &Config) -> Self {
        let variable = |name: &str| {
            let value = std::env::var(format!("OTEL_{name}")).ok()?;
            Some(value.trim().to_lowercase()).filter(|it| !it.is_empty())
        };
        let exporter = |name| {
            variable(&format!("EXPORTER_OTLP_TRACES_{name}"))
                .or(variable(&format!("EXPORTER_OTLP_{name}")))
        };
        let is_off = variable("SDK_DISABLED").is_some_and(|it| it == "true")
            || variable("TRACES_EXPORTER").is_some_and(|it| it == "none");
        if is_off || exporter("ENDPOINT").is_none() {
            return Self(None);
        }
        // These variables are often set for a whole pod, so they must not stop its records.
        let started = Exporting::start(config, exporter("PROTOCOL"));
        Self(
            started
                .inspect_err(|cause| tracing::warn!("no spans are exported: {cause:#}"))
                .ok(),
        )
    }

    /// A push. The span of a single record goes on with that record's trace.
    pub fn process(&self, batch: &Batch, record: &TraceContext) -> Span {
        self.start(record, || of_batch("process", SpanKind::Consumer, batch))
    }

    pub fn receive(&self, batch: &Batch, caller: &TraceContext) {
        self.start(caller, || of_batch("receive", SpanKind::Client, batch));
    }

    pub fn send<'a>(
        &self,
        topics: impl ExactSizeIterator<Item = &'a str>,
        caller: &TraceContext,
    ) -> Span {
        self.start(caller, || {
            let count = KeyValue::new("messaging.batch.message_count", topics.len() as i64);
            describe("send", SpanKind::Producer, topics, vec![count])
        })
    }

    /// Gives the last spans a moment to be sent.
    pub fn finish(&self) {
        if let Some(exporting) = &self.0 {
            let _ = exporting.provider.shutdown_with_timeout(FLUSH_TIMEOUT);
        }
    }

    fn start(&self, parent: &TraceContext, describe: impl FnOnce() -> SpanBuilder) -> Span {
        Span(self.0.as_ref().map(|Exporting { tracer, group, .. }| {
            let (parent, mut span) = (extract(parent), describe());
            span.attributes.get_or_insert_default().push(group.clone());
            parent.with_span(span.start_with_context(tracer, &parent))
        }))
    }
}

impl Exporting {
    fn start(config: &Config, protocol: Option<String>) -> anyhow::Result<Self> {
        ensure!(
            protocol.is_none_or(|it| it == "http/protobuf"),
            "set OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf, and the endpoint to the collector's HTTP port, usually 4318"
        );
        let exporter = SpanExporter::builder().with_http().build();
        // The error may quote the endpoint or its headers.
        let exporter = exporter
            .ok()
            .context("an OTEL_EXPORTER_OTLP_* variable is not valid")?;
        let detected = Resource::builder().build().get(&"service.name".into());
        let resource = match detected.is_some_and(|it| !it.as_str().starts_with("unknown_service"))
        {
            true => Resource::builder(),
            false => Resource::builder().with_service_name("pillion"),
        };
        let provider = SdkTracerProvider::builder()
            .with_batch_exporter(Logged(exporter, Throttle::default()))
            .with_resource(resource.build())
            .build();
        Ok(Self {
            tracer: provider.tracer("pillion"),
            group: KeyValue::new("messaging.consumer.group.name", config.kafka.group.clone()),
            provider,
        })
    }
}

impl Span {
    /// The context for whatever comes next: this span's in place of its parent's, if it is exported.
    pub fn pass_on(&self, parent: TraceContext) -> TraceContext {
        let Some(context) = &self.0 else {
            return parent;
        };
        let mut own = HashMap::new();
        TraceContextPropagator::new().inject_context(context, &mut own);
        TraceContext::read(|name| {
            let value = HashMap::get(&own, name)
                .map(String::as_str)
                .or(parent.get(name));
            value.map(Vec::from)
        })
    }

    pub fn fail(&self, reason: &str) {
        if let Some(context) = &self.0 {
            context.span().set_status(Status::error(reason.to_owned()));
        }
    }
}

impl Extractor for TraceContext {
    fn get(&self, name: &str) -> Option<&str> {
        self.get(name)
    }

    fn keys(&self) -> Vec<&str> {
        self.iter().map(|(name, _)| name).collect()
    }
}

fn extract(trace: &TraceContext) -> Context {
    TraceContextPropagator::new().extract_with_context(&Context::new(), trace)
}

fn of_batch(operation: &'static str, kind: SpanKind, batch: &Batch) -> SpanBuilder {
    let attributes = match (&batch.partitions[..], &batch.records[..]) {
        ([(id, _)], [lent]) => vec![
            KeyValue::new("messaging.destination.partition.id", id.number.to_string()),
            KeyValue::new("messaging.kafka.offset", lent.offset),
        ],
        (_, all) => vec![KeyValue::new(
            "messaging.batch.message_count",
            all.len() as i64,
        )],
    };
    let traces = batch.records.iter().filter_map(|lent| {
        let parts = lent.record.parts();
        parts.header(super::trace::PARENT)?;
        let context = extract(&TraceContext::of_record(&parts));
        Some(context.span().span_context().clone()).filter(|it| it.is_valid())
    });
    let topics = batch.partitions.iter().map(|(id, _)| &*id.topic);
    describe(operation, kind, topics, attributes)
        .with_links(traces.take(LINKS_MAX).map(Link::with_context).collect())
}

/// The span is named after the topic only if all its records share one.
fn describe<'a>(
    operation: &'static str,
    kind: SpanKind,
    mut topics: impl Iterator<Item = &'a str>,
    mut attributes: Vec<KeyValue>,
) -> SpanBuilder {
    let topic = topics.next().filter(|first| topics.all(|it| it == *first));
    attributes.extend([
        KeyValue::new("messaging.system", "kafka"),
        KeyValue::new("messaging.operation.name", operation),
        KeyValue::new("messaging.operation.type", operation),
    ]);
    attributes.extend(topic.map(|it| KeyValue::new("messaging.destination.name", it.to_owned())));
    let name = topic.map_or(operation.into(), |topic| format!("{operation} {topic}"));
    SpanBuilder::from_name(name)
        .with_kind(kind)
        .with_attributes(attributes)
}
