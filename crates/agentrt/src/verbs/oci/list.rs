//! `list`.

use std::process::ExitCode;

use agentrt_runtime::Container;
use clap::Args;
use serde_json::Value;

use super::print;
use crate::cli::Globals;
use crate::verbs::audit::output::to_stdout;

#[derive(Args)]
pub struct List {
    #[arg(short, long, default_value = "table", value_parser = ["table", "json"])]
    format: String,
    /// Print only the ids
    #[arg(short, long)]
    quiet: bool,
}

impl List {
    pub fn run(self, globals: &Globals) -> anyhow::Result<()> {
        let all: Vec<_> = Container::all(&globals.root())
            .iter()
            .map(Container::describe)
            .collect();
        let cell = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        if self.quiet {
            return Ok(all
                .iter()
                .try_for_each(|container| print(cell(&container["id"])))?);
        }
        if self.format == "json" {
            return Ok(print(Value::from(all))?);
        }
        let row = |container: &Value| {
            ["id", "pid", "status", "bundle", "created"].map(|key| cell(&container[key]))
        };
        to_stdout(|out| {
            out.table(
                ["ID", "PID", "STATUS", "BUNDLE", "CREATED"],
                &all.iter().map(row).collect::<Vec<_>>(),
            )?;
            Ok(ExitCode::SUCCESS)
        })
        .map(drop)
    }
}
