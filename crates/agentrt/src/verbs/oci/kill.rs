//! `kill`.

use agentrt_runtime::Container;
use clap::Args;
use nix::sys::signal::Signal;

use crate::cli::Globals;

/// As glibc numbers them, and so engines and `kill -l`.
const REAL_TIME: std::ops::RangeInclusive<i32> = 34..=64;

#[derive(Args)]
pub struct Kill {
    /// Signal every process of the container, not only the first
    #[arg(short, long)]
    all: bool,
    pub container_id: String,
    /// A number, or a name such as TERM or SIGRTMIN+3
    #[arg(default_value = "TERM", value_parser = signal)]
    signal: i32,
}

impl Kill {
    pub fn run(self, globals: &Globals) -> anyhow::Result<()> {
        Ok(Container::open(&globals.root(), &self.container_id)?.kill(self.signal, self.all)?)
    }
}

fn signal(text: &str) -> Result<i32, &'static str> {
    let name = text.to_ascii_uppercase();
    let name = name.trim_start_matches("SIG");
    let real_time = |base: i32, offset: &str| {
        let offset = if offset.is_empty() {
            0
        } else {
            offset.parse().ok()?
        };
        base.checked_add(offset)
            .filter(|number| REAL_TIME.contains(number))
    };
    let number = match name.split_at_checked(5) {
        Some(("RTMIN", offset)) => real_time(*REAL_TIME.start(), offset),
        Some(("RTMAX", offset)) => real_time(*REAL_TIME.end(), offset),
        _ => name
            .parse()
            .ok()
            .or_else(|| Some(format!("SIG{name}").parse::<Signal>().ok()? as i32)),
    };
    let known = number.filter(|number| (0..=*REAL_TIME.end()).contains(number));
    known.ok_or("give a number up to 64, or a name such as TERM")
}

#[test]
fn signals_are_read_by_number_and_by_name() {
    for (text, number) in [
        ("9", 9),
        ("term", 15),
        ("SIGHUP", 1),
        ("SIGRTMIN+3", 37),
        ("RTMAX", 64),
    ] {
        assert_eq!(signal(text), Ok(number));
    }
    for text in ["65", "-1", "SIGNOPE", "RTMAX+1", ""] {
        assert!(signal(text).is_err(), "{text}");
    }
}
