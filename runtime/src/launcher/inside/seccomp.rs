//! The system calls that a process agent may make. Any other fails with `ENOSYS`, after which libraries use an older one.
//!
//! Left out are those that make namespaces or mounts, inspect other processes, reach the kernel's keys, BPF, io_uring
//! or performance counters, or hold memory that no process is counted for.

use std::io;
use std::sync::LazyLock;

use nix::libc;
use seccompiler::TargetArch;
use serde_json::{Value, json};

const FILES: &str = "chdir close close_range copy_file_range dup dup3 faccessat faccessat2 fadvise64 fallocate fchdir fchmod \
    fchmodat fchown fchownat fcntl fdatasync fgetxattr flistxattr flock fstat fstatfs fsync ftruncate getcwd getdents64 getxattr \
    inotify_add_watch inotify_init1 inotify_rm_watch ioctl lgetxattr linkat listxattr llistxattr lseek mkdirat mknodat \
    newfstatat openat openat2 pipe2 pread64 preadv preadv2 pwrite64 pwritev pwritev2 read readahead readlinkat readv renameat \
    renameat2 sendfile statfs statx symlinkat sync_file_range truncate umask unlinkat utimensat write writev";
const MEMORY: &str = "brk get_mempolicy madvise membarrier mincore mlock mmap mprotect mremap msync munlock munmap pkey_alloc \
    pkey_free pkey_mprotect";
const PROCESSES: &str = "capget execve execveat exit exit_group futex get_robust_list getcpu getegid geteuid getgid getgroups \
    getpgid getpid getppid getpriority getrandom getresgid getresuid getrlimit getrusage getsid gettid getuid kill pidfd_open \
    pidfd_send_signal prctl prlimit64 restart_syscall rseq rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo \
    rt_sigreturn rt_sigsuspend rt_sigtimedwait rt_tgsigqueueinfo sched_get_priority_max sched_get_priority_min \
    sched_getaffinity sched_getparam sched_getscheduler sched_setaffinity sched_yield set_robust_list set_tid_address setgid \
    setpgid setpriority setresgid setresuid setrlimit setsid setuid sigaltstack signalfd4 sysinfo tgkill times tkill uname \
    wait4 waitid";
const WAITING: &str = "clock_getres clock_gettime clock_nanosleep epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 eventfd2 \
    getitimer gettimeofday nanosleep ppoll pselect6 setitimer timer_create timer_delete timer_getoverrun timer_gettime \
    timer_settime timerfd_create timerfd_gettime timerfd_settime";
const SOCKETS: &str = "accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmmsg recvmsg sendmmsg \
    sendmsg sendto setsockopt shutdown";
const ONLY_ON_X86: &str = "access alarm arch_prctl chmod chown creat dup2 epoll_create epoll_wait eventfd fork getdents getpgrp \
    inotify_init lchown link lstat mkdir mknod open pause pipe poll readlink rename rmdir select stat symlink time unlink utime \
    utimes vfork";

const NAMESPACES: i32 = libc::CLONE_NEWCGROUP
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWUSER
    | libc::CLONE_NEWUTS;

/// As classic BPF, in the form that bubblewrap reads.
pub(super) fn filter() -> io::Result<Vec<u8>> {
    static COMPILED: LazyLock<Result<Vec<u8>, String>> =
        LazyLock::new(|| compile().map_err(|why| why.to_string()));
    COMPILED.clone().map_err(io::Error::other)
}

fn compile() -> Result<Vec<u8>, seccompiler::Error> {
    let arch = TargetArch::try_from(std::env::consts::ARCH)?;
    let lists = [FILES, MEMORY, PROCESSES, WAITING, SOCKETS]
        .into_iter()
        .chain((arch == TargetArch::x86_64).then_some(ONLY_ON_X86));
    let mut rules: Vec<Value> =
        lists.flat_map(str::split_whitespace).map(|name| json!({"syscall": name})).collect();
    let equals =
        |index: u8, value: i32| json!({"index": index, "type": "dword", "op": "eq", "val": value});
    // Not every family belongs to a network namespace: `AF_VSOCK` reaches the host.
    for family in [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6] {
        rules.push(json!({"syscall": "socket", "args": [equals(0, family)]}));
    }
    rules.extend([
        // Resolvers ask which addresses the machine has.
        json!({"syscall": "socket", "args": [equals(0, libc::AF_NETLINK), equals(2, libc::NETLINK_ROUTE)]}),
        json!({"syscall": "socketpair", "args": [equals(0, libc::AF_UNIX)]}),
        json!({"syscall": "clone", "args": [{"index": 0, "type": "dword", "op": {"masked_eq": NAMESPACES}, "val": 0}]}),
    ]);
    let filters = json!({"agent": {"mismatch_action": {"errno": libc::ENOSYS}, "match_action": "allow", "filter": rules}});
    let program = seccompiler::compile_from_json(filters.to_string().as_bytes(), arch)?
        .into_values()
        .flatten();
    Ok(program
        .flat_map(|it| [&it.code.to_ne_bytes()[..], &[it.jt, it.jf], &it.k.to_ne_bytes()].concat())
        .collect())
}
