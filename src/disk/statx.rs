//! Keeps the standard library from asking when a file was created, which cudapin never needs.
//!
//! That question alone makes Linux send FUSE a `STATX` request. The squashfuse in conda-forge's Apptainer 1.4 never
//! answers it, and so a Rust program inside any image hangs for good at its first look at a file.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::LazyLock;

type Statx = unsafe extern "C" fn(c_int, *const c_char, c_int, c_uint, *mut c_void) -> c_int;

/// The C library's own, which glibc has from 2.28.
// SAFETY: that symbol has this signature, and a null pointer is `None`.
static NEXT: LazyLock<Option<Statx>> = LazyLock::new(|| unsafe {
    std::mem::transmute::<*mut c_void, Option<Statx>>(libc::dlsym(libc::RTLD_NEXT, c"statx".as_ptr()))
});

/// The standard library links to `statx` weakly, so it finds this one first.
#[unsafe(no_mangle)]
unsafe extern "C" fn statx(
    folder: c_int,
    path: *const c_char,
    flags: c_int,
    mask: c_uint,
    result: *mut c_void,
) -> c_int {
    let mask = mask & libc::STATX_BASIC_STATS;
    // SAFETY: the caller's arguments are passed on as they came, with fewer fields asked for.
    unsafe {
        match *NEXT {
            Some(next) => next(folder, path, flags, mask, result),
            None => libc::syscall(libc::SYS_statx, folder, path, flags, mask, result) as c_int,
        }
    }
}
