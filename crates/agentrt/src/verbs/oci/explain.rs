//! `explain`.

use std::io::Write;
use std::path::PathBuf;

use agentrt_runtime::bundle::Bundle;
use agentrt_session::text;
use clap::Args;
use serde_json::{Value, json};

use crate::cli::Globals;
use crate::output::Output;

const WIDTH: usize = 100;

#[derive(Args)]
pub struct Explain {
    /// The directory that holds config.json
    #[arg(default_value = ".")]
    bundle: PathBuf,
    /// Print the hardened spec and the changes as one JSON object
    #[arg(long)]
    json: bool,
}

impl Explain {
    pub fn run(self, globals: &Globals, out: &mut Output) -> anyhow::Result<()> {
        let (hardened, backend) =
            agentrt_runtime::explain(&Bundle::read(&self.bundle)?, &globals.settings())?;
        let changes = hardened.process().changes();
        let isolation = hardened.context().isolation;
        if self.json {
            let all = json!({"spec": hardened.spec(), "changes": changes, "isolation": isolation, "walls": backend.walls()});
            return Ok(writeln!(out, "{}", text::json(&all.to_string()))?);
        }
        writeln!(out, "The isolation is {isolation}. {}", backend.summary())?;
        writeln!(out, "Its walls: {}.\n", backend.walls().join(", "))?;
        if changes.is_empty() {
            writeln!(out, "Nothing needs to change.")?;
        }
        for (index, alike) in changes
            .chunk_by(|one, other| one.reason == other.reason)
            .enumerate()
        {
            if index > 0 {
                writeln!(out)?;
            }
            writeln!(out, "{}:", text::plain(&alike[0].reason))?;
            for change in alike {
                let line = format!(
                    "{}: {} -> {}",
                    change.path,
                    show(&change.from),
                    show(&change.to)
                );
                writeln!(out, "  {}", text::plain(&line))?;
            }
        }
        Ok(())
    }
}

fn show(value: &Value) -> String {
    let words = |list: &[Value], between| list.iter().map(show).collect::<Vec<_>>().join(between);
    let shown = match value {
        Value::Null => "none".into(),
        Value::String(text) => text.clone(),
        Value::Array(list) if list.is_empty() => "none".into(),
        Value::Array(list) => words(list, ","),
        Value::Object(mount) if mount.contains_key("destination") => words(
            &["type", "options", "source"].map(|key| value[key].clone()),
            " ",
        ),
        _ => value.to_string(),
    };
    text::shorten(&shown, WIDTH).into()
}
