//! Compiles a hardened seccomp section into BPF.
//!
//! `seccompiler` compiles every test of an argument. It knows one action a filter and no listener,
//! so its programs are joined here, under a binary search on the call's number. The kernel runs a
//! new filter once for every number, so a linear list would also slow each start and exec.
//!
//! A denied call goes to the warden, which records it and answers with the errno. So can a call
//! that runs a program, which the warden records and lets through.

use std::collections::BTreeMap;

use agentrt_sys::seccomp::Instruction;
use libc::{SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO, SECCOMP_RET_TRACE, SECCOMP_RET_USER_NOTIF};
use oci_spec::runtime::{
    LinuxSeccomp, LinuxSeccompAction, LinuxSeccompArg, LinuxSeccompArgBuilder, LinuxSeccompOperator,
};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch,
};

use crate::Error;
use crate::syscall::Arch;

const LOAD: u16 = (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16;
const JUMP: u16 = (libc::BPF_JMP | libc::BPF_JA) as u16;
const IF_EQUAL: u16 = (libc::BPF_JMP | libc::BPF_JEQ) as u16;
const IF_AT_LEAST: u16 = (libc::BPF_JMP | libc::BPF_JGE) as u16;
const RETURN: u16 = libc::BPF_RET as u16;
/// Offsets in `struct seccomp_data`.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;

type Code = Vec<Instruction>;

/// A filter, ready to install.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Program(pub(crate) Code);

/// Which of the calls that run a program go to the warden.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExecNotice {
    OnEveryExec,
    /// The warden learns of `execve` in a better way.
    OnExecveat,
    /// Neither. The call with which a new program sets its thread pointer goes there instead.
    OnStartup,
    /// No call at all, for a kernel that has no listeners. A denied call fails at once.
    Never,
}

/// `ARCH_SET_FS`, for x86-64's `arch_prctl`.
pub const SET_THREAD_POINTER: u64 = 0x1002;

impl ExecNotice {
    /// For a warden without fanotify. Only x86-64 sets the thread pointer by a call.
    pub const WITHOUT_FANOTIFY: Self = match Arch::NATIVE {
        Arch::X86_64 => Self::OnStartup,
        Arch::Aarch64 => Self::OnEveryExec,
    };
}

pub struct Filter {
    pub program: Program,
    /// The errno that the warden gives each call that comes to it, by number. Any other number
    /// gets `ENOSYS`, except a call to run a program.
    pub errnos: BTreeMap<u32, i32>,
}

/// What the section says of one call. Each element is a list of conditions that must all hold.
#[derive(Default)]
struct Rules<'a> {
    allow: Vec<&'a [LinuxSeccompArg]>,
    deny: Vec<&'a [LinuxSeccompArg]>,
    errno: Option<i32>,
}

/// Compiles `section`, in which a denial beats an allowance and the default is to deny.
pub fn compile(section: &LinuxSeccomp, arch: Arch, notice: ExecNotice) -> Result<Filter, Error> {
    let mut calls: BTreeMap<u32, Rules<'_>> = BTreeMap::new();
    let numbers = arch.numbers();
    for rule in section.syscalls().iter().flatten() {
        let conditions = rule.args().as_deref().unwrap_or_default();
        for number in rule
            .names()
            .iter()
            .filter_map(|name| numbers.get(name.as_str()))
        {
            let rules = calls.entry(*number).or_default();
            if rule.action() == LinuxSeccompAction::ScmpActAllow {
                rules.allow.push(conditions);
            } else {
                rules.deny.push(conditions);
                rules.errno = rule.errno_ret().map(|errno| errno as i32);
            }
        }
    }

    let unlisted = match notice {
        ExecNotice::Never => SECCOMP_RET_ERRNO | libc::ENOSYS as u32,
        _ => SECCOMP_RET_USER_NOTIF,
    };
    // Each range of numbers with one outcome, by its first. The last reaches past x32's numbers.
    let mut ranges: Vec<(u32, Code)> = Vec::new();
    let mut errnos = BTreeMap::new();
    for number in 0..=calls.keys().next_back().map_or(0, |last| last + 1) {
        let code = match calls.get(&number) {
            Some(rules) => decide(number, rules, arch, notice, &mut errnos)?,
            None => vec![ret(unlisted)],
        };
        if ranges.last().is_none_or(|(_, last)| *last != code) {
            ranges.push((number, code));
        }
    }

    let mut code = vec![
        plain(LOAD, ARCH),
        Instruction {
            if_true: 1,
            ..plain(IF_EQUAL, arch.audit())
        },
        ret(unlisted),
        plain(LOAD, NUMBER),
    ];
    code.extend(search(&ranges));
    if code.len() > libc::BPF_MAXINSNS as usize {
        return Err(Error::Filter(format!("it has {} instructions", code.len())));
    }
    Ok(Filter {
        program: Program(code),
        errnos,
    })
}

fn decide(
    number: u32,
    rules: &Rules<'_>,
    arch: Arch,
    notice: ExecNotice,
    errnos: &mut BTreeMap<u32, i32>,
) -> Result<Code, Error> {
    let errno = rules.errno.unwrap_or(libc::EPERM);
    let (allowed, denied) = match arch.name(number) {
        _ if notice == ExecNotice::Never => (SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO | errno as u32),
        Some("execve") if notice == ExecNotice::OnExecveat => {
            (SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO | errno as u32)
        }
        Some("execve" | "execveat") if notice == ExecNotice::OnStartup => {
            (SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO | errno as u32)
        }
        // The warden lets this one through, so it must never get there as a denial.
        Some("arch_prctl") => (SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO | errno as u32),
        Some("execve" | "execveat") => (SECCOMP_RET_USER_NOTIF, SECCOMP_RET_ERRNO | errno as u32),
        // A C library tries it for every thread before it uses `clone`. That is no news.
        Some("clone3") => (SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO | errno as u32),
        _ => (SECCOMP_RET_ALLOW, SECCOMP_RET_USER_NOTIF),
    };
    let mut allowed = vec![ret(allowed)];
    let denied = vec![ret(denied)];
    if notice == ExecNotice::OnStartup && arch.name(number) == Some("arch_prctl") {
        let is_first = LinuxSeccompArgBuilder::default()
            .op(LinuxSeccompOperator::ScmpCmpEq)
            .value(SET_THREAD_POINTER);
        let is_first = is_first
            .build()
            .map_err(|error| Error::Filter(error.to_string()))?;
        allowed = branch(
            number,
            &[&[is_first]],
            arch,
            vec![ret(SECCOMP_RET_USER_NOTIF)],
            allowed,
        )?;
    }
    let permitted = branch(number, &rules.allow, arch, allowed.clone(), denied.clone())?;
    let code = branch(number, &rules.deny, arch, denied, permitted)?;
    if code != allowed {
        errnos.insert(number, errno);
    }
    Ok(code)
}

/// Runs `matched` if any of `alternatives` holds, else `otherwise`.
fn branch(
    number: u32,
    alternatives: &[&[LinuxSeccompArg]],
    arch: Arch,
    matched: Code,
    otherwise: Code,
) -> Result<Code, Error> {
    if alternatives.is_empty() {
        return Ok(otherwise);
    }
    if alternatives.iter().any(|conditions| conditions.is_empty()) {
        return Ok(matched);
    }
    let mut code = test(number, alternatives, arch).map_err(|e| Error::Filter(e.to_string()))?;
    let length = code.len();
    for (index, instruction) in code.iter_mut().enumerate() {
        let to_end = length - index - 1;
        if *instruction == ret(SECCOMP_RET_ALLOW) {
            *instruction = plain(JUMP, to_end as u32);
        } else if *instruction == ret(SECCOMP_RET_TRACE) {
            *instruction = plain(JUMP, (to_end + matched.len()) as u32);
        }
    }
    Ok([code, matched, otherwise].concat())
}

/// A program that returns `ALLOW` if any of `alternatives` holds, else `TRACE`.
fn test(
    number: u32,
    alternatives: &[&[LinuxSeccompArg]],
    arch: Arch,
) -> Result<Code, seccompiler::BackendError> {
    let rules = alternatives
        .iter()
        .map(|all| SeccompRule::new(all.iter().map(condition).collect::<Result<_, _>>()?))
        .collect::<Result<_, _>>()?;
    let target = match arch {
        Arch::X86_64 => TargetArch::x86_64,
        Arch::Aarch64 => TargetArch::aarch64,
    };
    let rules = [(number.into(), rules)].into();
    let filter = SeccompFilter::new(rules, SeccompAction::Trace(0), SeccompAction::Allow, target)?;
    let convert = |i: seccompiler::sock_filter| Instruction {
        code: i.code,
        if_true: i.jt,
        if_false: i.jf,
        operand: i.k,
    };
    Ok(BpfProgram::try_from(filter)?
        .into_iter()
        .map(convert)
        .collect())
}

fn condition(argument: &LinuxSeccompArg) -> Result<SeccompCondition, seccompiler::BackendError> {
    let (operator, value) = match (argument.op(), argument.value()) {
        (LinuxSeccompOperator::ScmpCmpEq, value) => (SeccompCmpOp::Eq, value),
        (LinuxSeccompOperator::ScmpCmpNe, value) => (SeccompCmpOp::Ne, value),
        (LinuxSeccompOperator::ScmpCmpLt, value) => (SeccompCmpOp::Lt, value),
        (LinuxSeccompOperator::ScmpCmpLe, value) => (SeccompCmpOp::Le, value),
        (LinuxSeccompOperator::ScmpCmpGt, value) => (SeccompCmpOp::Gt, value),
        (LinuxSeccompOperator::ScmpCmpGe, value) => (SeccompCmpOp::Ge, value),
        (LinuxSeccompOperator::ScmpCmpMaskedEq, mask) => (
            SeccompCmpOp::MaskedEq(mask),
            argument.value_two().unwrap_or(0),
        ),
    };
    let index = u8::try_from(argument.index()).unwrap_or(u8::MAX);
    SeccompCondition::new(index, SeccompCmpArgLen::Qword, operator, value)
}

/// Finds the range of the number that is loaded, and runs its code.
fn search(ranges: &[(u32, Code)]) -> Code {
    if let [(_, code)] = ranges {
        return code.clone();
    }
    let (low, high) = ranges.split_at(ranges.len() / 2);
    let test = plain(IF_AT_LEAST, high[0].0);
    let low = search(low);
    // A conditional jump reaches 255 instructions at most.
    let head = match u8::try_from(low.len()) {
        Ok(if_true) => vec![Instruction { if_true, ..test }],
        Err(_) => vec![
            Instruction {
                if_false: 1,
                ..test
            },
            plain(JUMP, low.len() as u32),
        ],
    };
    [head, low, search(high)].concat()
}

fn plain(code: u16, operand: u32) -> Instruction {
    Instruction {
        code,
        if_true: 0,
        if_false: 0,
        operand,
    }
}

fn ret(action: u32) -> Instruction {
    plain(RETURN, action)
}

impl Program {
    /// As the kernel reads it.
    pub fn to_bytes(&self) -> Vec<u8> {
        let step =
            |it: &Instruction| agentrt_inside::encode(it.code, it.if_true, it.if_false, it.operand);
        self.0.iter().flat_map(step).collect()
    }

    /// For a program that was compiled with [`ExecNotice::Never`]. The caller has `no_new_privs`.
    pub fn install_without_listener(&self) -> std::io::Result<()> {
        let step = |it: &Instruction| libc::sock_filter {
            code: it.code,
            jt: it.if_true,
            jf: it.if_false,
            k: it.operand,
        };
        agentrt_sys::seccomp::stack(&Vec::from_iter(self.0.iter().map(step)))
    }
}

/// The stored form, so that an exec compiles nothing.
impl From<&Program> for Vec<(u16, u8, u8, u32)> {
    fn from(program: &Program) -> Self {
        program
            .0
            .iter()
            .map(|i| (i.code, i.if_true, i.if_false, i.operand))
            .collect()
    }
}

impl From<&[(u16, u8, u8, u32)]> for Program {
    fn from(stored: &[(u16, u8, u8, u32)]) -> Self {
        let instruction = |&(code, if_true, if_false, operand)| Instruction {
            code,
            if_true,
            if_false,
            operand,
        };
        Self(stored.iter().map(instruction).collect())
    }
}
