//! The stub, which seals each command under gVisor, and the order that tells it how.
//!
//! runsc's own seccomp support turns every errno into `EPERM`, and leaves execs out. So runsc starts only this
//! program, from a descriptor. It reports one line on [`REPORT`], and waits for a byte on [`GO`].

pub const PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/stub"));
pub const NAME: &str = "agentrt-stub";

/// The first of the command's three standard streams. `c/stub/stub.h` has the same numbers.
pub const STREAMS: i32 = 3;
/// `PID ready`, or an errno and the step that failed with it.
pub const REPORT: i32 = 6;
pub const GO: i32 = 7;
/// Takes each [`Control`]. At its end the stub kills the command, with its descendants.
pub const CONTROL: i32 = 8;
pub const ORDER: i32 = 9;

/// The stub's one line.
#[derive(Debug, PartialEq)]
pub enum Report {
    /// With the command's pid.
    Ready(u32),
    /// With the errno of the last place that was tried.
    NoCommand(i32),
    /// `step` follows the word "cannot".
    Failed { step: String, errno: i32 },
}

impl Report {
    /// The line has come through a kernel that the workload can attack.
    pub fn parse(line: &[u8]) -> Option<Self> {
        let (number, words) = str::from_utf8(line).ok()?.split_once(' ')?;
        let errno = number
            .parse()
            .ok()
            .filter(|errno| (1..4096).contains(errno));
        Some(match words {
            "ready" => Self::Ready(number.parse().ok()?),
            "find the command" => Self::NoCommand(errno?),
            _ if words.contains(char::is_control) => return None,
            _ => Self::Failed {
                step: words.into(),
                errno: errno?,
            },
        })
    }
}

pub enum Control {
    Resize { rows: u16, columns: u16 },
    Signal { number: u16, to_all: bool },
}

impl Control {
    pub fn to_bytes(&self) -> Vec<u8> {
        let words = match *self {
            Self::Resize { rows, columns } => [0, rows, columns],
            Self::Signal { number, to_all } => [1, number, to_all.into()],
        };
        words.map(u16::to_ne_bytes).concat()
    }
}

pub struct Order<'a> {
    /// As the workload is to see them.
    pub user: (u32, u32),
    /// Whether `/dev/log` leads to [`SYSLOG_SOCKET`](crate::SYSLOG_SOCKET).
    pub has_syslog: bool,
    /// Which of the three streams are the host's terminal.
    pub on_terminal: [bool; 3],
    /// That terminal's rows and columns.
    pub size: (u16, u16),
    /// Each as the kernel reads it.
    pub filters: Vec<&'a [u8]>,
    pub umask: u32,
    pub cwd: &'a [u8],
    /// Where the command may be.
    pub candidates: Vec<&'a [u8]>,
    /// Each is a resource, its soft limit and its hard one.
    pub limits: Vec<[u64; 3]>,
    /// Printed on the standard error, just before the command runs.
    pub greeting: &'a str,
    pub arguments: &'a [String],
    pub variables: &'a [String],
}

impl Order<'_> {
    /// In the order in which `start`, in `c/stub/seal.c`, takes the fields.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut words = Words::default();
        words.number(self.user.0);
        words.number(self.user.1);
        words.number(self.has_syslog);
        words.number((0..3).fold(0, |bits, it| bits | u8::from(self.on_terminal[it]) << it));
        words.number(self.size.0);
        words.number(self.size.1);
        words.number(self.filters.len() as u64);
        self.filters.iter().for_each(|filter| words.bytes(filter));
        words.number(self.umask);
        words.bytes(self.cwd);
        words.list(&self.candidates);
        words.number(self.limits.len() as u64);
        self.limits
            .iter()
            .flatten()
            .for_each(|it| words.number(*it));
        words.bytes(self.greeting.as_bytes());
        words.list(self.arguments);
        words.list(self.variables);
        words.0
    }
}

/// Everything starts at a multiple of eight bytes, so the stub can use it where it lies.
#[derive(Default)]
struct Words(Vec<u8>);

impl Words {
    fn number(&mut self, number: impl Into<u64>) {
        self.0.extend(number.into().to_ne_bytes());
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.number(bytes.len() as u64);
        self.0.extend(bytes);
        self.0.resize((self.0.len() + 1).next_multiple_of(8), 0);
    }

    fn list(&mut self, items: &[impl AsRef<[u8]>]) {
        self.number(items.len() as u64);
        // The stub has no allocator, so here is room for its array of pointers.
        (0..=items.len()).for_each(|_| self.number(0_u64));
        items.iter().for_each(|item| self.bytes(item.as_ref()));
    }
}

#[test]
fn a_report_is_a_pid_or_an_errno_with_plain_words() {
    assert_eq!(Report::parse(b"7 ready"), Some(Report::Ready(7)));
    assert_eq!(
        Report::parse(b"2 find the command"),
        Some(Report::NoCommand(2))
    );
    for hostile in [
        &b""[..],
        b"ready",
        b"-1 ready",
        b"0 fork",
        b"99999 fork",
        b"1 \x1b[2J",
        b"1 \xff",
    ] {
        assert_eq!(Report::parse(hostile), None, "{hostile:?}");
    }
}
