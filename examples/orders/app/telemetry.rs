//! OpenTelemetry: making spans, exporting them over OTLP, and flushing them at the stop.

use std::collections::HashMap;
use std::env;

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanKind, Status, TraceContextExt, Tracer};
use opentelemetry::{Context, KeyValue, global};
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tine::{Result, Worker};

use crate::errors::explain;

const ENDPOINTS: [&str; 2] = ["OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"];
const TRACEPARENT: &str = "traceparent";

/// Exports spans as the standard `OTEL_*` variables say. Without an endpoint they go nowhere.
pub fn install(worker: Worker) -> Result<()> {
    if !ENDPOINTS.iter().any(|name| env::var_os(name).is_some_and(|url| !url.is_empty())) {
        return Ok(());
    }
    let exporter = SpanExporter::builder().with_http().build().map_err(|error| {
        format!("cannot set up the export of spans: {error} (check the OTEL_* variables)")
    })?;
    let provider = SdkTracerProvider::builder().with_batch_exporter(exporter).build();
    global::set_tracer_provider(provider.clone());
    worker.on_stop("spans", move || {
        // `shutdown` flushes too, but does not tell if that failed.
        provider.force_flush().map_err(|error| {
            format!("cannot export the last spans: {error} (is the collector up?)")
        })?;
        Ok(provider.shutdown()?)
    });
    Ok(())
}

/// The span of some work that is under way.
pub struct Span(Context);

impl Span {
    pub fn set_order(&self, id: i64) {
        self.0.span().set_attribute(KeyValue::new("order.id", id));
    }

    /// What makes a span in another process this one's child.
    pub fn traceparent(&self) -> String {
        let mut fields = HashMap::new();
        TraceContextPropagator::new().inject_context(&self.0, &mut fields);
        fields.remove(TRACEPARENT).unwrap_or_default()
    }
}

/// Runs `work` in a span, which begins a new trace unless `traceparent` names one.
pub fn in_span<T>(
    name: &'static str,
    kind: SpanKind,
    traceparent: &str,
    work: impl FnOnce(&Span) -> Result<T>,
) -> Result<T> {
    let fields = HashMap::from([(TRACEPARENT.to_owned(), traceparent.to_owned())]);
    let parent = TraceContextPropagator::new().extract(&fields);
    let tracer = global::tracer("orders");
    let started = tracer.span_builder(name).with_kind(kind).start_with_context(&tracer, &parent);
    let span = Span(parent.with_span(started));
    work(&span).inspect_err(|error| span.0.span().set_status(Status::error(explain(&**error))))
}
