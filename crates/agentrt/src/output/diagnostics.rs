//! `--debug`: a line for each step of the runtime and its helpers, in the formats of runc's log.

use std::fmt;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use agentrt_protocol::helper::{BARE_FORMAT, DIAGNOSTICS};
use agentrt_session::text;
use anyhow::{Context, Result};
use serde_json::json;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;

const FORMATS: [&str; 3] = ["text", "json", BARE_FORMAT];

/// Has this process and its helpers append to the file `log`, or else to the standard error.
pub fn enable(log: Option<&Path>, format: &str) -> Result<()> {
    let file = match log {
        Some(path) => {
            let opened = File::options()
                .create(true)
                .append(true)
                .mode(0o600)
                .open(path);
            opened.with_context(|| format!("cannot open {}; correct --log", path.display()))?
        }
        None => io::stderr().as_fd().try_clone_to_owned()?.into(),
    };
    Ok(write_to(file, format)?)
}

pub fn write_to(file: File, format: &str) -> io::Result<()> {
    let format = FORMATS
        .into_iter()
        .find(|known| *known == format)
        .unwrap_or(FORMATS[0]);
    let (file, _) = DIAGNOSTICS.get_or_init(|| (file, format));
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(move || file)
        .log_internal_errors(false)
        .event_format(Line { format });
    // The libraries stay silent: libcontainer would print the variables of a process and of a hook.
    let only_ours = Targets::new().with_target("agentrt", Level::DEBUG);
    tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(lines).with(only_ours),
    )
    .map_err(io::Error::other)
}

struct Line {
    format: &'static str,
}

impl<S, F> FormatEvent<S, F> for Line
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    F: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, F>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut message = format!(
            "{}: ",
            event.metadata().target().trim_start_matches("agentrt_")
        );
        context.format_fields(Writer::new(&mut message), event)?;
        // It can quote the workload's names.
        let message = text::plain(&message);
        if self.format == BARE_FORMAT {
            return writeln!(out, "{message}");
        }
        let time = jiff::Timestamp::now();
        let pid = std::process::id();
        match self.format {
            "json" => writeln!(
                out,
                "{}",
                json!({"level": "debug", "msg": message, "pid": pid, "time": time})
            ),
            _ => writeln!(out, "time=\"{time}\" level=debug msg={message:?} pid={pid}"),
        }
    }
}
