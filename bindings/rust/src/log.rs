//! Ferrule's log lines on standard error, at the level in `FERRULE_LOG`.

use std::fmt::{Debug, Write as _};
use std::io::{self, Write as _};
use std::sync::Once;

use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Metadata, Subscriber, span};

/// Starts to print the log. Warnings and errors are printed unless `FERRULE_LOG` says otherwise.
#[doc(hidden)]
pub fn log_to_stderr() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let asked = std::env::var("FERRULE_LOG").ok().filter(|text| !text.is_empty());
        let level = asked.as_deref().map_or(Ok(LevelFilter::WARN), str::parse);
        // A program that embeds Ferrule may have a subscriber of its own.
        let logger = Stderr(*level.as_ref().unwrap_or(&LevelFilter::WARN));
        let _ = tracing::subscriber::set_global_default(logger);
        if level.is_err() {
            tracing::warn!("FERRULE_LOG must be off, error, warn, info, debug or trace");
        }
    });
}

struct Stderr(LevelFilter);

impl Subscriber for Stderr {
    fn enabled(&self, about: &Metadata<'_>) -> bool {
        about.is_event() && *about.level() <= self.0 && about.target().starts_with("ferrule")
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.0)
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = format!("ferrule: {}:", event.metadata().level().as_str().to_lowercase());
        line = line.replace("warn", "warning");
        event.record(&mut |field: &Field, value: &dyn Debug| {
            let _ = match field.name() {
                "message" => write!(line, " {value:?}"),
                name => write!(line, " {name}={value:?}"),
            };
        });
        let _ = io::stderr().write_all((line + "\n").as_bytes());
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}
