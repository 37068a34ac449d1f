//! Sets of processors.

use rustix::thread::CpuSet;

/// As an affinity, the kernel narrows it to the cpuset of the process's cgroup.
pub fn all() -> CpuSet {
    let mut set = CpuSet::new();
    (0..CpuSet::MAX_CPU).for_each(|cpu| set.set(cpu));
    set
}

/// Reads a list such as `0-3,7`.
pub fn parse(list: &str) -> Option<CpuSet> {
    let number = |text: &str| text.trim().parse().ok().filter(|it| *it < CpuSet::MAX_CPU);
    let mut set = CpuSet::new();
    for range in list.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let range = number(first)?..=number(last)?;
        if range.is_empty() {
            return None;
        }
        range.for_each(|cpu| set.set(cpu));
    }
    Some(set)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_has_numbers_and_ranges() {
        let set = parse("1-2,7").unwrap();
        assert_eq!(
            Vec::from_iter((0..9).filter(|it| set.is_set(*it))),
            [1, 2, 7]
        );
        for list in ["", "2-1", "1,", "0-99999", "a"] {
            assert!(parse(list).is_none(), "{list}");
        }
    }
}
