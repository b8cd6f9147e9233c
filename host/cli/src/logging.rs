//! Log lines on standard error, as text or JSON, with the fields of the spans around them.

use std::fmt;
use std::io::IsTerminal;

use clap::ValueEnum;
use davit_config::text::{abbreviate, describe};
use serde_json::{Map, Value};
use tracing::{Event, Subscriber};
use tracing_subscriber::filter::{FilterExt, LevelFilter, Targets, filter_fn};
use tracing_subscriber::fmt::format::{JsonFields, Writer};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, FormattedFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

#[derive(clap::Args)]
#[command(next_help_heading = "Logging")]
#[group(id = "logging")]
pub struct Flags {
    /// The least important lines to log
    #[arg(long, global = true, env = "DAVIT_LOG_LEVEL", default_value = "info", ignore_case = true)]
    log_level: Level,
    /// The form of log lines
    #[arg(long, global = true, env = "DAVIT_LOG_FORMAT", default_value = "text", ignore_case = true)]
    log_format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Level {
    #[value(aliases = ["fatal", "panic"])]
    Error,
    #[value(alias = "warning")]
    Warn,
    Info,
    Debug,
    Trace,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Flags {
    pub fn start(&self) {
        let level = match self.log_level {
            Level::Error => LevelFilter::ERROR,
            Level::Warn => LevelFilter::WARN,
            Level::Info => LevelFilter::INFO,
            Level::Debug => LevelFilter::DEBUG,
            Level::Trace => LevelFilter::TRACE,
        };
        // Libraries repeat the errors that they return, and their debugging lines can hold request bodies.
        let lines = Targets::new().with_target("davit", level);
        // A warning must name its node and pod even when `info` lines are off.
        let spans = filter_fn(|about| {
            about.is_span() && about.target().starts_with("davit") && *about.level() <= tracing::Level::INFO
        });
        let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
        let layer = match self.log_format {
            Format::Text => layer.with_target(false).with_ansi(std::io::stderr().is_terminal()).boxed(),
            Format::Json => layer.fmt_fields(JsonFields::new()).event_format(FlatJson).boxed(),
        };
        let filter = lines.or(spans.with_max_level_hint(LevelFilter::INFO));
        tracing_subscriber::registry().with(layer.with_filter(filter)).init();
        // As a log line, a panic names its node and pod, and does not break a stream of JSON.
        std::panic::set_hook(Box::new(|panic| tracing::error!("{}", abbreviate(&panic.to_string()))));
    }

    /// Prints the error that ends the process.
    pub fn report(&self, error: &anyhow::Error) {
        match self.log_format {
            Format::Text => eprintln!("davit: {}", describe(error)),
            Format::Json => tracing::error!("{}", describe(error)),
        }
    }
}

/// One object a line, with `node` and `pod` at its top level, where log queries expect them.
struct FlatJson;

impl<S: Subscriber + for<'a> LookupSpan<'a>> FormatEvent<S, JsonFields> for FlatJson {
    fn format_event(&self, context: &FmtContext<'_, S, JsonFields>, mut out: Writer<'_>, event: &Event) -> fmt::Result {
        let mut line = Map::new();
        let mut add = |fields: &str| line.extend(serde_json::from_str::<Map<_, _>>(fields).unwrap_or_default());
        for span in context.event_scope().into_iter().flat_map(|scope| scope.from_root()) {
            if let Some(fields) = span.extensions().get::<FormattedFields<JsonFields>>() {
                add(fields);
            }
        }
        let mut fields = String::new();
        context.format_fields(Writer::new(&mut fields), event)?;
        add(&fields);
        line.insert("time".into(), jiff::Timestamp::now().to_string().into());
        line.insert("level".into(), event.metadata().level().as_str().to_lowercase().into());
        writeln!(out, "{}", Value::Object(line))
    }
}
