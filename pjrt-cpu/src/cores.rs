//! Which core a thread is on, and moving a thread off one.

use std::os::unix::thread::JoinHandleExt;
use std::thread::JoinHandle;

use libc::cpu_set_t;

pub fn current() -> Option<usize> {
    // SAFETY: it has no preconditions.
    usize::try_from(unsafe { libc::sched_getcpu() }).ok().filter(|&core| core < libc::CPU_SETSIZE as usize)
}

/// Moves a thread off a core that [`current`] gave, and leaves it free to come back.
///
/// Linux has no call for that, so the core is taken out of the thread's affinity for a moment.
pub fn send_away(thread: &JoinHandle<()>, core: usize) {
    let Some(allowed) = affinity(thread) else { return };
    let mut others = allowed;
    // SAFETY: the set has room for the core.
    unsafe { libc::CPU_CLR(core, &mut others) };
    if set_affinity(thread, &others) {
        restore(thread, &others, &allowed);
    }
}

/// Goes back from the affinity `ours` to `before`, unless somebody has set another meanwhile.
fn restore(thread: &JoinHandle<()>, ours: &cpu_set_t, before: &cpu_set_t) {
    // SAFETY: it has no preconditions.
    if affinity(thread).is_some_and(|now| unsafe { libc::CPU_EQUAL(&now, ours) }) {
        set_affinity(thread, before);
    }
}

fn affinity(thread: &JoinHandle<()>) -> Option<cpu_set_t> {
    // SAFETY: zero is the empty set, the size is the set's, and the thread has not been joined.
    unsafe {
        let mut cores = std::mem::zeroed();
        let status = libc::pthread_getaffinity_np(thread.as_pthread_t(), size_of::<cpu_set_t>(), &raw mut cores);
        (status == 0).then_some(cores)
    }
}

/// Returns whether the system agreed, which it does not to an empty set.
fn set_affinity(thread: &JoinHandle<()>, cores: &cpu_set_t) -> bool {
    // SAFETY: the size is the set's, and the thread has not been joined.
    unsafe { libc::pthread_setaffinity_np(thread.as_pthread_t(), size_of::<cpu_set_t>(), cores) == 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_keeps_the_affinity_that_it_was_given() {
        let (end, ended) = std::sync::mpsc::channel::<()>();
        let thread = std::thread::spawn(move || _ = ended.recv());
        let core = current().unwrap();
        let all = affinity(&thread).unwrap();
        // SAFETY: it has no preconditions.
        let has = |cores| unsafe { libc::CPU_EQUAL(&affinity(&thread).unwrap(), cores) };
        send_away(&thread, core);
        assert!(has(&all));

        let mut others = all;
        let mut pinned = all;
        // SAFETY: the sets have room for the core.
        unsafe {
            libc::CPU_CLR(core, &mut others);
            libc::CPU_ZERO(&mut pinned);
            libc::CPU_SET(core, &mut pinned);
        }
        // Somebody pins the thread while it is being sent away.
        assert!(set_affinity(&thread, &pinned));
        restore(&thread, &others, &all);
        assert!(has(&pinned));
        send_away(&thread, core);
        assert!(has(&pinned));
        drop(end);
    }
}
