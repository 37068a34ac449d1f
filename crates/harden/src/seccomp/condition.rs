//! Conditions on a call's arguments, in a normal form, so that narrowing twice changes nothing.

use std::collections::BTreeSet;

use oci_spec::runtime::{
    LinuxSeccompArg, LinuxSeccompArgBuilder, LinuxSeccompOperator as Operator,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Condition {
    pub argument: usize,
    pub test: Test,
    value: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Test {
    Equal,
    Masked(u64),
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

/// Holds if every condition does, and so always when empty.
pub(super) type AllOf = BTreeSet<Condition>;
/// Holds if any element does, and so never when empty.
pub(super) type AnyOf = BTreeSet<AllOf>;

impl Condition {
    pub fn listed(listed: &agentrt_policy::seccomp::Condition) -> Self {
        Self {
            argument: listed.arg,
            test: listed.mask.map_or(Test::Equal, Test::Masked),
            value: listed.is,
        }
    }

    fn holds_for(&self, actual: u64) -> bool {
        match self.test {
            Test::Equal => actual == self.value,
            Test::Masked(mask) => actual & mask == self.value & mask,
            Test::NotEqual => actual != self.value,
            Test::Less => actual < self.value,
            Test::AtMost => actual <= self.value,
            Test::Greater => actual > self.value,
            Test::AtLeast => actual >= self.value,
        }
    }
}

/// Holds where both do.
pub(super) fn both(one: &AnyOf, other: &AnyOf) -> AnyOf {
    let pairs = one.iter().flat_map(|a| other.iter().map(move |b| a | b));
    let all: AnyOf = pairs.filter_map(simplify).collect();
    let needless = |narrow: &AllOf| {
        all.iter()
            .any(|wide| wide != narrow && wide.is_subset(narrow))
    };
    all.iter()
        .filter(|conditions| !needless(conditions))
        .cloned()
        .collect()
}

/// An argument that must equal a value settles every other condition on it. `None` if one fails.
fn simplify(mut conditions: AllOf) -> Option<AllOf> {
    let fixed: Vec<_> = conditions
        .iter()
        .filter(|it| it.test == Test::Equal)
        .copied()
        .collect();
    for fixed in fixed {
        let concerned = |it: &Condition| it.argument == fixed.argument;
        if conditions
            .iter()
            .any(|it| concerned(it) && !it.holds_for(fixed.value))
        {
            return None;
        }
        conditions.retain(|it| !concerned(it) || *it == fixed);
    }
    Some(conditions)
}

impl From<&LinuxSeccompArg> for Condition {
    fn from(oci: &LinuxSeccompArg) -> Self {
        let (test, value) = match (oci.op(), oci.value()) {
            (Operator::ScmpCmpEq, value) => (Test::Equal, value),
            (Operator::ScmpCmpMaskedEq, mask) => (Test::Masked(mask), oci.value_two().unwrap_or(0)),
            (Operator::ScmpCmpNe, value) => (Test::NotEqual, value),
            (Operator::ScmpCmpLt, value) => (Test::Less, value),
            (Operator::ScmpCmpLe, value) => (Test::AtMost, value),
            (Operator::ScmpCmpGt, value) => (Test::Greater, value),
            (Operator::ScmpCmpGe, value) => (Test::AtLeast, value),
        };
        Self {
            argument: oci.index(),
            test,
            value,
        }
    }
}

impl From<&Condition> for LinuxSeccompArg {
    fn from(condition: &Condition) -> Self {
        let mut oci = LinuxSeccompArgBuilder::default()
            .index(condition.argument)
            .value(condition.value);
        let operator = match condition.test {
            Test::Equal => Operator::ScmpCmpEq,
            Test::Masked(mask) => {
                oci = oci.value(mask).value_two(condition.value);
                Operator::ScmpCmpMaskedEq
            }
            Test::NotEqual => Operator::ScmpCmpNe,
            Test::Less => Operator::ScmpCmpLt,
            Test::AtMost => Operator::ScmpCmpLe,
            Test::Greater => Operator::ScmpCmpGt,
            Test::AtLeast => Operator::ScmpCmpGe,
        };
        oci.op(operator)
            .build()
            .expect("every field of this builder has a default")
    }
}
