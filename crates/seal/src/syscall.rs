//! System calls' names and numbers.

use std::collections::HashMap;
use std::str::FromStr;

use syscalls::{aarch64, x86_64};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    X86_64,
    Aarch64,
}

/// The table has the calls with 64-bit time here, which only 32-bit machines implement.
const TIME64: std::ops::RangeInclusive<u32> = 403..=423;

impl Arch {
    #[cfg(target_arch = "x86_64")]
    pub const NATIVE: Self = Self::X86_64;
    #[cfg(target_arch = "aarch64")]
    pub const NATIVE: Self = Self::Aarch64;

    /// The `AUDIT_ARCH_*` value that the kernel shows a filter.
    pub const fn audit(self) -> u32 {
        match self {
            Self::X86_64 => 0xc000_003e,
            Self::Aarch64 => 0xc000_00b7,
        }
    }

    pub fn number(self, name: &str) -> Option<u32> {
        let number = match (self, name) {
            (Self::X86_64, _) => x86_64::Sysno::from_str(name).ok()?.id(),
            (Self::Aarch64, "newfstatat") => aarch64::Sysno::fstatat.id(),
            (Self::Aarch64, _) => aarch64::Sysno::from_str(name).ok()?.id(),
        } as u32;
        (!TIME64.contains(&number)).then_some(number)
    }

    /// For many names: [`Self::number`] goes through the whole table each time.
    pub(crate) fn numbers(self) -> HashMap<&'static str, u32> {
        let last = x86_64::Sysno::last().id().max(aarch64::Sysno::last().id()) as u32;
        (0..=last)
            .filter_map(|number| Some((self.name(number)?, number)))
            .collect()
    }

    pub fn name(self, number: u32) -> Option<&'static str> {
        match self {
            _ if TIME64.contains(&number) => None,
            Self::X86_64 => Some(x86_64::Sysno::new(number as usize)?.name()),
            Self::Aarch64 => match aarch64::Sysno::new(number as usize)? {
                aarch64::Sysno::fstatat => Some("newfstatat"),
                call => Some(call.name()),
            },
        }
    }
}
