//! Which core a thread is on, where the system tells.

use std::thread::JoinHandle;

#[cfg(target_os = "linux")]
pub fn current() -> Option<usize> {
    // SAFETY: it has no preconditions.
    usize::try_from(unsafe { libc::sched_getcpu() }).ok().filter(|&core| core < libc::CPU_SETSIZE as usize)
}

/// Moves a thread off a core that [`current`] gave, and leaves it free to come back.
#[cfg(target_os = "linux")]
pub fn send_away(thread: &JoinHandle<()>, core: usize) {
    let (thread, size) = (std::os::unix::thread::JoinHandleExt::as_pthread_t(thread), size_of::<libc::cpu_set_t>());
    // SAFETY: the thread has not been joined, the sets have that size and room for the core, and zero is the empty set.
    unsafe {
        let mut allowed = std::mem::zeroed();
        if libc::pthread_getaffinity_np(thread, size, &raw mut allowed) == 0 {
            let mut others = allowed;
            libc::CPU_CLR(core, &mut others);
            if libc::pthread_setaffinity_np(thread, size, &raw const others) == 0 {
                libc::pthread_setaffinity_np(thread, size, &raw const allowed);
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub fn current() -> Option<usize> {
    None
}

#[cfg(not(target_os = "linux"))]
pub fn send_away(_thread: &JoinHandle<()>, _core: usize) {}
