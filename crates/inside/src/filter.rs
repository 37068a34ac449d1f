//! The seccomp filter of a process that pretends. It lies on top of the container's own, and can only
//! keep a call from the kernel, so it allows nothing new.

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, SECCOMP_RET_ALLOW,
    SECCOMP_RET_ERRNO, c_long, sock_filter,
};

/// `AUDIT_ARCH_X86_64` or `AUDIT_ARCH_AARCH64`.
const ARCH: u32 = if cfg!(target_arch = "x86_64") {
    0xc000_003e
} else {
    0xc000_00b7
};
/// Where `struct seccomp_data` has them.
const NUMBER_AT: u32 = 0;
const ARCH_AT: u32 = 4;
const ARGUMENTS_AT: u32 = 16;

const ONLY_ROOTS: &[c_long] = &[
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_lchown,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    libc::SYS_setuid,
    libc::SYS_setgid,
    libc::SYS_setreuid,
    libc::SYS_setregid,
    libc::SYS_setresuid,
    libc::SYS_setresgid,
    libc::SYS_setgroups,
    libc::SYS_capset,
];
/// Each with the position of its mode.
const MKNODS: &[(c_long, u32)] = &[
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_mknod, 1),
    (libc::SYS_mknodat, 2),
];

/// It holds if the argument at this position, masked by the second number, equals the third.
type Condition = (u32, u32, u32);

pub fn filter() -> Vec<sock_filter> {
    let is = |position, value: i32| (position, u32::MAX, value as u32);
    // The container's own filter refuses the calls of other architectures.
    let mut program = vec![
        load(ARCH_AT),
        instruction(BPF_JMP | BPF_JEQ | BPF_K, ARCH, 1, 0),
        answer(SECCOMP_RET_ALLOW),
    ];
    for &call in ONLY_ROOTS {
        program.extend(rule(call, &[], 0));
    }
    for option in [libc::PR_CAPBSET_DROP, libc::PR_SET_SECUREBITS] {
        program.extend(rule(libc::SYS_prctl, &[is(0, option)], 0));
    }
    // A FIFO must really be made.
    for &(call, mode) in MKNODS {
        for device in [libc::S_IFCHR, libc::S_IFBLK] {
            program.extend(rule(call, &[(mode, libc::S_IFMT, device)], 0));
        }
    }
    // useradd and su give up if they are refused the audit log, but not if the kernel has none.
    let audit = [is(0, libc::AF_NETLINK), is(2, libc::NETLINK_AUDIT)];
    program.extend(rule(libc::SYS_socket, &audit, libc::EPROTONOSUPPORT));
    program.push(answer(SECCOMP_RET_ALLOW));
    program
}

/// The filter as the kernel reads it.
pub fn bytes() -> Vec<u8> {
    let steps = filter().into_iter();
    steps
        .flat_map(|it| encode(it.code, it.jt, it.jf, it.k))
        .collect()
}

/// One instruction of any filter, as the kernel reads it.
pub fn encode(code: u16, if_true: u8, if_false: u8, operand: u32) -> Vec<u8> {
    [
        &code.to_ne_bytes()[..],
        &[if_true, if_false],
        &operand.to_ne_bytes(),
    ]
    .concat()
}

/// Ends `call` with `errno` if all the `conditions` hold, and otherwise goes on to the next rule.
fn rule(call: c_long, conditions: &[Condition], errno: i32) -> Vec<sock_filter> {
    let unless_equal = |value, conditions_left: usize| {
        let to_the_next_rule = 3 * conditions_left + 1;
        instruction(BPF_JMP | BPF_JEQ | BPF_K, value, 0, to_the_next_rule as u8)
    };
    let mut steps = vec![load(NUMBER_AT), unless_equal(call as u32, conditions.len())];
    for (done, &(position, mask, value)) in conditions.iter().enumerate() {
        steps.push(load(ARGUMENTS_AT + 8 * position));
        steps.push(instruction(BPF_ALU | BPF_AND | BPF_K, mask, 0, 0));
        steps.push(unless_equal(value, conditions.len() - done - 1));
    }
    steps.push(answer(SECCOMP_RET_ERRNO | errno as u32));
    steps
}

fn load(offset: u32) -> sock_filter {
    instruction(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0)
}

fn answer(action: u32) -> sock_filter {
    instruction(BPF_RET | BPF_K, action, 0, 0)
}

fn instruction(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    let code = code as u16;
    sock_filter { code, jt, jf, k }
}
