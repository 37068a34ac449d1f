//! Reports the one fatal error of a call: on stderr, and in the file that the engine reads.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::Path;

use agentrt_session::text;
use serde_json::json;

pub fn report(message: &str, log: Option<&Path>) {
    tell("error", message, log);
}

/// For a failure after which the call goes on.
pub fn warn(message: &str, log: Option<&Path>) {
    tell("warning", message, log);
}

fn tell(level: &str, message: &str, log: Option<&Path>) {
    // It can quote an image's or a workspace's names.
    let lines: Vec<_> = message.lines().map(text::plain).collect();
    let message = format!("agentrt: {}", lines.join("\n"));
    super::to_stderr(format_args!("{message}\n"));
    let line = json!({"level": level, "msg": message, "time": jiff::Timestamp::now()});
    let file = log.map(|path| OpenOptions::new().create(true).append(true).open(path));
    if let Some(Ok(mut file)) = file {
        // The engine then reports the standard error, which has the same words.
        let _ = file.write_all(format!("{line}\n").as_bytes());
    }
}

/// A misspelt `runtimeArgs` must reach the engine's user too.
pub fn of_usage(error: clap::Error) -> ! {
    let log = std::env::args_os()
        .skip_while(|argument| argument != "--log")
        .nth(1);
    if let Some(log) = log.filter(|_| error.use_stderr()) {
        let text = error.to_string();
        let first = text
            .lines()
            .next()
            .unwrap_or_default()
            .trim_start_matches("error: ");
        report(
            &format!("{first}; see `agentrt --help`"),
            Some(log.as_ref()),
        );
        std::process::exit(error.exit_code());
    }
    // `sandbox` passes its command's status on, and 2 could be that.
    let mut ours = std::env::args_os().take_while(|argument| argument != "--");
    if error.use_stderr() && ours.any(|argument| argument == "sandbox" || argument == "agent") {
        super::to_stderr(&error);
        std::process::exit(125);
    }
    error.exit()
}
