//! TOML edits that leave the rest of a file as it was written.

use anyhow::{Context, Result};
use toml_edit::{DocumentMut, Item, Table, TableLike, Value};

pub fn parse(text: &str) -> Result<DocumentMut> {
    text.parse().context("it is not TOML")
}

/// The table at `path`, made if need be.
pub fn table<'a>(mut table: &'a mut dyn TableLike, path: &[&str]) -> Result<&'a mut dyn TableLike> {
    for key in path {
        if !table.contains_key(key) {
            let mut fresh = Table::new();
            fresh.set_implicit(true);
            table.insert(key, Item::Table(fresh));
        }
        let next = table.get_mut(key).and_then(Item::as_table_like_mut);
        table = next.with_context(|| format!("`{key}` is not a table"))?;
    }
    Ok(table)
}

pub fn get<'a>(document: &'a DocumentMut, path: &[&str]) -> Option<&'a Item> {
    path.iter()
        .try_fold(document.as_item(), |item, key| item.get(key))
}

/// Keeps the spacing and the comment of a value that is there.
pub fn set(table: &mut dyn TableLike, key: &str, value: impl Into<Value>) {
    let mut value = value.into();
    match table.get_mut(key).and_then(Item::as_value_mut) {
        Some(old) => {
            *value.decor_mut() = old.decor().clone();
            *old = value;
        }
        None => drop(table.insert(key, Item::Value(value))),
    }
}

/// Leaves a value that is there.
pub fn set_default(table: &mut dyn TableLike, key: &str, value: impl Into<Value>) {
    if !table.contains_key(key) {
        set(table, key, value);
    }
}
