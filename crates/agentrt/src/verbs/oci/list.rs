//! `list`.

use agentrt_runtime::Container;
use clap::Args;
use serde_json::Value;

use super::print;
use crate::cli::Globals;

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
        let keys = ["id", "pid", "status", "bundle", "created"];
        let rows = all
            .iter()
            .map(|container| keys.map(|key| cell(&container[key])));
        let rows: Vec<_> = [keys.map(str::to_uppercase)]
            .into_iter()
            .chain(rows)
            .collect();
        let widths: [_; 5] = std::array::from_fn(|column| {
            rows.iter().map(|row| row[column].len()).max().unwrap_or(0)
        });
        for row in &rows {
            let cells: Vec<_> = row
                .iter()
                .zip(widths)
                .map(|(cell, width)| format!("{cell:width$}"))
                .collect();
            print(cells.join("   ").trim_end())?;
        }
        Ok(())
    }
}
