//! `list`.

use std::io::Write;

use agentrt_runtime::Container;
use clap::Args;
use serde_json::Value;

use crate::cli::Globals;
use crate::output::Output;

#[derive(Args)]
pub struct List {
    #[arg(short, long, default_value = "table", value_parser = ["table", "json"])]
    format: String,
    /// Print only the ids
    #[arg(short, long)]
    quiet: bool,
}

impl List {
    pub fn run(self, globals: &Globals, out: &mut Output) -> anyhow::Result<()> {
        let all: Vec<_> = Container::all(&globals.root())
            .iter()
            .map(Container::describe)
            .collect();
        let cell = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        if self.quiet {
            return Ok(all
                .iter()
                .try_for_each(|container| writeln!(out, "{}", cell(&container["id"])))?);
        }
        if self.format == "json" {
            return Ok(writeln!(out, "{}", Value::from(all))?);
        }
        let row = |container: &Value| {
            ["id", "pid", "status", "bundle", "created"].map(|key| cell(&container[key]))
        };
        let rows: Vec<_> = all.iter().map(row).collect();
        Ok(out.table(["ID", "PID", "STATUS", "BUNDLE", "CREATED"], &rows)?)
    }
}
