//! Runs compiled filters, for both architectures, on an interpreter of classic BPF.

use agentrt_seal::filter::{ExecNotice, Filter, compile};
use agentrt_seal::syscall::Arch;
use libc::{
    SECCOMP_RET_ALLOW as ALLOW, SECCOMP_RET_ERRNO as ERRNO, SECCOMP_RET_USER_NOTIF as WARDEN,
};
use serde_json::{Value, json};

const ARCHES: [Arch; 2] = [Arch::X86_64, Arch::Aarch64];

fn compiled(rules: &Value, arch: Arch, notice: ExecNotice) -> Filter {
    let section = json!({"defaultAction": "SCMP_ACT_ERRNO", "syscalls": rules});
    compile(&serde_json::from_value(section).unwrap(), arch, notice).unwrap()
}

fn run(filter: &Filter, arch: u32, number: u32, arguments: [u64; 2]) -> u32 {
    let halves = arguments
        .into_iter()
        .flat_map(|it| [it as u32, (it >> 32) as u32]);
    let data: Vec<_> = [number, arch, 0, 0].into_iter().chain(halves).collect();
    let program: Vec<(u16, u8, u8, u32)> = (&filter.program).into();
    let (mut at, mut value) = (0, 0);
    loop {
        let (code, if_true, if_false, operand) = program[at];
        let jump = |holds| usize::from(if holds { if_true } else { if_false });
        at += 1;
        match code {
            0x20 => value = data[operand as usize / 4],
            0x54 => value &= operand,
            0x05 => at += operand as usize,
            0x15 => at += jump(value == operand),
            0x25 => at += jump(value > operand),
            0x35 => at += jump(value >= operand),
            0x06 => return operand,
            other => panic!("unknown instruction {other:#x}"),
        }
    }
}

/// Every other call, which makes the most ranges and the longest jumps.
#[test]
fn each_number_gets_its_own_verdict() {
    for arch in ARCHES {
        let is_allowed = |number: &u32| {
            number.is_multiple_of(2)
                && arch
                    .name(*number)
                    .is_some_and(|it| !it.starts_with("execve"))
        };
        let names: Vec<_> = (0..600)
            .filter(is_allowed)
            .filter_map(|number| arch.name(number))
            .collect();
        let filter = compiled(
            &json!([{"names": names, "action": "SCMP_ACT_ALLOW"}]),
            arch,
            ExecNotice::OnEveryExec,
        );
        for number in 0..600 {
            let expected = if is_allowed(&number) { ALLOW } else { WARDEN };
            assert_eq!(
                run(&filter, arch.audit(), number, [0; 2]),
                expected,
                "{arch:?} {number}"
            );
            let (i386, x32) = (0x4000_0003, number | 1 << 30);
            assert_eq!(run(&filter, i386, number, [0; 2]), WARDEN);
            assert_eq!(run(&filter, arch.audit(), x32, [0; 2]), WARDEN);
        }
    }
}

#[test]
fn a_denial_beats_an_allowance_and_ignores_high_bits_where_it_masks() {
    let equal = |index, value| json!({"index": index, "value": value, "op": "SCMP_CMP_EQ"});
    let low_half =
        json!({"index": 1, "value": u32::MAX, "valueTwo": 0x5412, "op": "SCMP_CMP_MASKED_EQ"});
    let rules = json!([
        {"names": ["ioctl"], "action": "SCMP_ACT_ALLOW", "args": [equal(0, 1)]},
        {"names": ["ioctl"], "action": "SCMP_ACT_ALLOW", "args": [equal(0, 2), equal(1, 7)]},
        {"names": ["ioctl"], "action": "SCMP_ACT_ERRNO", "errnoRet": 13, "args": [low_half]},
    ]);
    for arch in ARCHES {
        let (filter, ioctl) = (
            compiled(&rules, arch, ExecNotice::OnEveryExec),
            arch.number("ioctl").unwrap(),
        );
        for (arguments, expected) in [
            ([1, 0], ALLOW),
            ([2, 7], ALLOW),
            ([2, 8], WARDEN),
            ([1 | 1 << 32, 0], WARDEN),
            ([1, 0x5412], WARDEN),
            ([1, 0x5412 | 1 << 40], WARDEN),
        ] {
            assert_eq!(
                run(&filter, arch.audit(), ioctl, arguments),
                expected,
                "{arguments:x?}"
            );
        }
        assert_eq!(filter.errnos[&ioctl], 13);
    }
}

/// The warden lets through whichever of the two calls reaches it.
#[test]
fn a_denied_execve_never_reaches_the_warden() {
    let rules = |allowed, denied| json!([{"names": allowed, "action": "SCMP_ACT_ALLOW"}, {"names": denied, "action": "SCMP_ACT_ERRNO", "errnoRet": 38}]);
    for arch in ARCHES {
        let verdicts = |rules: &Value, notice| {
            let filter = compiled(rules, arch, notice);
            ["execve", "execveat", "clone3"]
                .map(|name| run(&filter, arch.audit(), arch.number(name).unwrap(), [0; 2]))
        };
        let allowing = rules(vec!["execve", "execveat"], vec!["clone3"]);
        assert_eq!(
            verdicts(&allowing, ExecNotice::OnEveryExec),
            [WARDEN, WARDEN, ERRNO | 38]
        );
        assert_eq!(
            verdicts(&allowing, ExecNotice::OnExecveat),
            [ALLOW, WARDEN, ERRNO | 38]
        );
        assert_eq!(
            verdicts(
                &rules(vec![], vec!["execve", "execveat", "clone3"]),
                ExecNotice::OnEveryExec
            ),
            [ERRNO | 38; 3]
        );
    }
}
