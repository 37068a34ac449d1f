//! Turns the lists in `profiles/seccomp` into constants, so that no container's start parses them.

use std::error::Error;
use std::fmt::Write;
use std::path::PathBuf;
use std::{env, fs};

use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct List {
    version: u32,
    allow: Vec<Entry>,
    #[serde(default)]
    deny: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    reason: String,
    names: Vec<String>,
    errno: Option<String>,
    #[serde(default)]
    when: Vec<Condition>,
    #[serde(default)]
    ptrace: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Condition {
    arg: usize,
    mask: Option<u64>,
    is: u64,
}

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    for name in ["workload", "gate", "recorder"] {
        let path = format!("../../profiles/seccomp/{name}.toml");
        println!("cargo::rerun-if-changed={path}");
        let code =
            translate(&fs::read_to_string(&path)?).map_err(|error| format!("{path}: {error}"))?;
        fs::write(out.join(format!("{name}.rs")), code)?;
    }
    Ok(())
}

fn translate(text: &str) -> Result<String, Box<dyn Error>> {
    let list: List = toml::from_str(text)?;
    if list.version != 1 {
        return Err(format!("unknown version {}", list.version).into());
    }
    let mut code = String::from("&[");
    for (entries, denies) in [(&list.allow, false), (&list.deny, true)] {
        for Entry {
            reason,
            names,
            errno,
            when,
            ptrace,
        } in entries
        {
            let errno = match (errno.as_deref(), denies) {
                (None, false) => "None".into(),
                (Some(name @ ("EPERM" | "ENOSYS")), true) => format!("Some({name})"),
                _ => return Err(format!("wrong errno for {reason:?}").into()),
            };
            write!(
                code,
                "Entry {{ names: &{names:?}, errno: {errno}, ptrace: {ptrace}, when: &["
            )?;
            for Condition { arg, mask, is } in when {
                write!(
                    code,
                    "Condition {{ arg: {arg}, mask: {mask:?}, is: {is} }},"
                )?;
            }
            writeln!(code, "] }},")?;
        }
    }
    Ok(code + "]")
}
