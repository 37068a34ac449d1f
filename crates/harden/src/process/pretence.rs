//! Which processes start with pretended ids. See `agentrt_inside` for what they do with them.

use agentrt_inside::{id_in, limit_for};
use agentrt_policy::{Isolation, PretendRoot};
use oci_spec::runtime::{PosixRlimit, PosixRlimitBuilder, PosixRlimitType, Process};

use super::Context;
use crate::change::Changes;

/// Linux enforces neither, so they are free to hold the pretended user and group.
const HOLDERS: [PosixRlimitType; 2] = [PosixRlimitType::RlimitLocks, PosixRlimitType::RlimitRss];

pub(crate) fn pretended_uid(process: &Process) -> Option<u32> {
    let mut limits = process.rlimits().iter().flatten();
    id_in(limits.rfind(|limit| limit.typ() == HOLDERS[0])?.soft())
}

/// Call it while `process` still has the user that the engine asked for.
pub(super) fn decide(process: &mut Process, context: &Context, changes: &mut Changes) {
    let user = process.user();
    // Another user than root pretends to be itself, so that it and a pretended root agree on who owns what.
    let pretends = match context.pretend_root {
        Some(PretendRoot::Always) => true,
        Some(PretendRoot::Sudo) => user.uid() != 0 && user.uid() != context.user.uid,
        None => false,
    };
    // An exec can be a copy of the first process as it was hardened.
    let is_decided = match pretended_uid(process) {
        Some(0) => pretends && user.uid() == context.user.uid,
        Some(uid) => pretends && user.uid() == uid,
        None => context.pretend_root.is_none(),
    };
    if is_decided {
        return;
    }

    let asked = process.rlimits().clone().unwrap_or_default();
    let mut limits = asked.clone();
    limits.retain(|limit| !HOLDERS.contains(&limit.typ()));
    // There this one holds the user in place of the first, and gVisor applies it to little.
    if context.isolation == Isolation::Gvisor && context.pretend_root.is_some() {
        limits.retain(|limit| limit.typ() != PosixRlimitType::RlimitData);
    }
    if pretends {
        limits.extend(holding([user.uid(), user.gid()]).into_iter().flatten());
    }
    if limits != asked {
        let reason = "the limits on locks and resident memory, or under gVisor on data, hold the ids of process.pretend_root";
        process.set_rlimits(changes.set(
            "process.rlimits",
            process.rlimits(),
            Some(limits),
            reason,
        ));
    }
}

/// `None` if an id is too large.
fn holding(ids: [u32; 2]) -> Option<Vec<PosixRlimit>> {
    let limit = |(holder, id)| {
        let limit = PosixRlimitBuilder::default().typ(holder);
        limit.soft(limit_for(id)?).hard(u64::MAX).build().ok()
    };
    HOLDERS.into_iter().zip(ids).map(limit).collect()
}
