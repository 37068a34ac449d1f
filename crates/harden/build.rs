//! Turns `profiles/seccomp/workload.toml` into a constant, so that no container's start parses it.

use std::error::Error;
use std::fmt::Write;
use std::path::PathBuf;
use std::{env, fs};

use serde::Deserialize;

const LIST: &str = "../../profiles/seccomp/workload.toml";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct List {
    version: u32,
    allow: Vec<Entry>,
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
    println!("cargo::rerun-if-changed={LIST}");
    let list: List = toml::from_str(&fs::read_to_string(LIST)?)?;
    if list.version != 1 {
        return Err(format!("{LIST}: unknown version {}", list.version).into());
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
                _ => return Err(format!("{LIST}: wrong errno for {reason:?}").into()),
            };
            let when: Vec<_> = when.iter().map(|c| (c.arg, c.mask, c.is)).collect();
            write!(code, "Entry {{ names: &{names:?}, when: &{when:?}, ")?;
            writeln!(code, "errno: {errno}, ptrace: {ptrace} }},")?;
        }
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    Ok(fs::write(out.join("workload.rs"), code + "]")?)
}
