//! Naming a process so that another, perhaps on another machine, can tell whether it has ended.

use std::sync::LazyLock;

use rustix::process::{Pid, test_kill_process};

use crate::model::Sha256;

/// Process ids mean the same only within one boot of one kernel, and one pid namespace.
static MACHINE: LazyLock<String> = LazyLock::new(|| {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let namespace = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    Sha256::of(format!("{:?} {boot} {}", rustix::system::uname().nodename(), namespace.display())).short()
});

/// `machine-pid-start`
pub static THIS: LazyLock<String> = LazyLock::new(|| {
    let pid = std::process::id();
    format!("{}-{pid}-{}", *MACHINE, status(&pid.to_string()).map_or("0".to_owned(), |(_, start)| start))
});

/// Nothing when the owner is on another machine, where only its heartbeat can tell.
pub fn has_ended(owner: &str) -> Option<bool> {
    let mut parts = owner.split('-');
    let (machine, pid, start) = (parts.next()?, parts.next()?, parts.next()?);
    if machine != *MACHINE {
        return None;
    }
    if test_kill_process(Pid::from_raw(pid.parse().ok()?)?) == Err(rustix::io::Errno::SRCH) {
        return Some(true);
    }
    status(pid).map(|(state, started)| state == "Z" || started != start)
}

/// A process's state and start time. The start time tells it from a later one with the same id.
fn status(pid: &str) -> Option<(String, String)> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let fields: Vec<&str> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    Some(((*fields.first()?).to_owned(), (*fields.get(19)?).to_owned()))
}
